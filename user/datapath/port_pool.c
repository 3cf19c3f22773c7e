#include "datapath/port_pool.h"

#include <netinet/in.h>
#include <sys/param.h>

#include "base/memory.h"

#define LOOK_AHEAD 8

struct port_pool *port_pool_get(struct port_pools *pools, struct tuple back)
{
    struct port_pool *pool;

    back.local_port = 0;
    HASH_FIND(hh, pools->by_key, &back, sizeof(back), pool);
    if (!pool) {
        pool = must_calloc(1, sizeof(*pool));
        *pool =
            (struct port_pool){.key = back, .pools = pools, .history_from = pools->history_lost_at};
        HASH_ADD(hh, pools->by_key, key, sizeof(back), pool);
    }
    pool->users++;
    return pool;
}

void port_pool_put(struct port_pool *pool)
{
    if (pool && !--pool->users)
        pool->pools->has_unused = true;
}

void port_pools_free(struct port_pools *pools, bool all, uint64_t now)
{
    struct port_pool *pool;
    struct port_pool *next;

    if (!all && !pools->has_unused)
        return;
    pools->has_unused = false;
    HASH_ITER(hh, pools->by_key, pool, next) {
        if (pool->users && !all)
            continue;
        if (pool->count)
            pools->history_lost_at = now;
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it takes a middle entry for the only one
        HASH_DEL(pools->by_key, pool);
        free(pool->adopted);
        free(pool->freed);
        free(pool);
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
        uint16_t port = port_supply_at(pool->pools->supply, pool->fresh);

        if (!port)
            return 0;
        pool->fresh++;

        bool to_itself = htons(port) == pool->key.remote_port &&
                         address_equal(&pool->key.remote, &pool->key.local);

        if (pool->pools->supply->usable[port] && !to_itself &&
            !(pool->adopted && isset(pool->adopted, port)))
            return port;
    }
}

static struct free_port pop_oldest(struct port_pool *pool)
{
    struct free_port oldest = pool->freed[pool->first];

    pool->first = (pool->first + 1) % pool->capacity;
    pool->count--;
    return oldest;
}

/* Flips cost a little on every packet, so one of the next few ports that needs none goes first. */
static void prefer_no_flips(struct port_pool *pool, const struct syn_numbers *syn)
{
    struct free_port *oldest = &pool->freed[pool->first];

    for (uint32_t i = 0; i < MIN(pool->count / 2, LOOK_AHEAD); i++) {
        struct free_port *other = &pool->freed[(pool->first + i) % pool->capacity];
        struct free_port chosen = *other;

        if (pool->pools->supply->usable[chosen.port] && !port_flips(pool, &chosen.history, syn)) {
            *other = *oldest;
            *oldest = chosen;
            return;
        }
    }
}

struct port_grant port_pool_take(struct port_pool *pool, const struct syn_numbers *syn,
                                 uint64_t now)
{
    while (pool->count && !pool->pools->supply->usable[pool->freed[pool->first].port])
        pop_oldest(pool);
    if (pool->count && (uint32_t)now - pool->freed[pool->first].freed_at >= TIME_WAIT_MS)
        return (struct port_grant){.port = pop_oldest(pool).port};

    uint16_t fresh = take_fresh(pool);

    if (fresh || !pool->count)
        return (struct port_grant){.port = fresh,
                                   .reused = now < pool->history_from + TIME_WAIT_MS};
    prefer_no_flips(pool, syn);

    struct free_port oldest = pop_oldest(pool);

    return (struct port_grant){oldest.port, true, oldest.history};
}

static void grow(struct port_pool *pool)
{
    uint32_t old = pool->capacity;

    pool->capacity = old ? old * 2 : 16;
    pool->freed = must_resize(pool->freed, pool->capacity, sizeof(*pool->freed));
    memcpy(pool->freed + old, pool->freed, pool->first * sizeof(*pool->freed));
}

void port_pool_give(struct port_pool *pool, uint16_t port, struct port_history history,
                    uint64_t now)
{
    if (pool->count == pool->capacity)
        grow(pool);
    pool->freed[(pool->first + pool->count++) % pool->capacity] =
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
