#include "datapath/port_pool.h"

#include <netinet/in.h>
#include <sys/param.h>

#include "base/memory.h"

#define LOOK_AHEAD 8

struct port_pool *port_pool_for(struct port_pool **pools, struct port_supply *supply,
                                const struct address *source, const struct endpoint *backend)
{
    struct tuple key = {backend->address, *source, backend->port, 0,
                        backend->udp ? IPPROTO_UDP : IPPROTO_TCP};
    struct port_pool *pool;

    HASH_FIND(hh, *pools, &key, sizeof(key), pool);
    if (!pool) {
        pool = must_calloc(1, sizeof(*pool));
        pool->key = key;
        pool->supply = supply;
        HASH_ADD(hh, *pools, key, sizeof(key), pool);
    }
    return pool;
}

void port_pools_free(struct port_pool **pools)
{
    struct port_pool *pool = *pools;

    HASH_CLEAR(hh, *pools);
    while (pool) {
        struct port_pool *next = pool->hh.next;

        free(pool->adopted);
        free(pool->ring);
        free(pool);
        pool = next;
    }
}

struct tuple port_pool_tuple(const struct port_pool *pool, uint16_t port)
{
    struct tuple tuple = pool->key;

    tuple.local_port = htons(port);
    return tuple;
}

static uint16_t take_fresh(struct port_pool *pool)
{
    for (;;) {
        uint16_t port = port_supply_at(pool->supply, pool->fresh);

        if (!port)
            return 0;
        pool->fresh++;

        bool to_itself = htons(port) == pool->key.remote_port &&
                         address_equal(&pool->key.remote, &pool->key.local);

        if (pool->supply->usable[port] && !to_itself &&
            !(pool->adopted && isset(pool->adopted, port)))
            return port;
    }
}

static struct free_port pop_oldest(struct port_pool *pool)
{
    struct free_port oldest = pool->ring[pool->first];

    pool->first = (pool->first + 1) % pool->capacity;
    pool->count--;
    return oldest;
}

/* Flips cost a little on every packet, so one of the next few ports that needs none goes first. */
static void prefer_no_flips(struct port_pool *pool, const struct syn_numbers *syn)
{
    struct free_port *oldest = &pool->ring[pool->first];

    for (uint32_t i = 0; i < MIN(pool->count / 2, LOOK_AHEAD); i++) {
        struct free_port *other = &pool->ring[(pool->first + i) % pool->capacity];
        struct free_port chosen = *other;

        if (pool->supply->usable[chosen.port] && !port_flips(pool, &chosen.history, syn)) {
            *other = *oldest;
            *oldest = chosen;
            return;
        }
    }
}

struct port_grant port_pool_take(struct port_pool *pool, const struct syn_numbers *syn,
                                 uint64_t now)
{
    while (pool->count && !pool->supply->usable[pool->ring[pool->first].port])
        pop_oldest(pool);
    if (pool->count && (uint32_t)now - pool->ring[pool->first].freed_at >= TIME_WAIT_MS)
        return (struct port_grant){.port = pop_oldest(pool).port};

    uint16_t fresh = take_fresh(pool);

    if (fresh || !pool->count)
        return (struct port_grant){.port = fresh};
    prefer_no_flips(pool, syn);

    struct free_port oldest = pop_oldest(pool);

    return (struct port_grant){oldest.port, true, oldest.history};
}

static void grow(struct port_pool *pool)
{
    uint32_t old = pool->capacity;

    pool->capacity = old ? old * 2 : 16;
    pool->ring = must_resize(pool->ring, pool->capacity, sizeof(*pool->ring));
    memcpy(pool->ring + old, pool->ring, pool->first * sizeof(*pool->ring));
}

void port_pool_give(struct port_pool *pool, uint16_t port, struct port_history history,
                    uint64_t now)
{
    if (pool->count == pool->capacity)
        grow(pool);
    pool->ring[(pool->first + pool->count++) % pool->capacity] =
        (struct free_port){history, (uint32_t)now, port};
}

void port_pool_adopt(struct port_pool *pool, uint16_t port)
{
    if (!pool->adopted)
        pool->adopted = must_calloc(PORT_COUNT / NBBY, 1);
    setbit(pool->adopted, port);
}

unsigned port_flips(const struct port_pool *pool, const struct port_history *history,
                    const struct syn_numbers *syn)
{
    bool timed = syn->has_timestamp && history->timestamp;
    int32_t lead = (int32_t)(syn->timestamp - history->timestamp);
    unsigned flips = timed && lead < 0 ? FLIP_TIMESTAMP : 0;

    if (!history->in_time_wait)
        return 0;
    /* A lead of 0 stays 0, and one of 2^31 is flipped to 0. */
    if (!serial_after(syn->isn, history->seq) &&
        (!timed || pool->needs_sequence || (lead & INT32_MAX) == 0))
        flips |= FLIP_SEQUENCE;
    return flips;
}
