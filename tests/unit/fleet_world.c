#include "fleet_world.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>
#include <utlist.h>

#include "base/loop.h"
#include "base/memory.h"
#include "config/array.h"
#include "fleet/share_cache.h"

#define STEP_MS 2
#define COMMIT_MS 4
#define REPLY_MS 2
#define WATCH_MS 4
#define TIMEOUT_MS 2000
#define LATE_MS 6000
#define RECONNECT_MS 200
#define RETRY_MS_MOST 1500
#define PATIENCE_MS 60000

struct sim_key {
    char *key;
    char *value; /* an event's */
    int64_t revision;
    UT_hash_handle hh;
};

struct sim_event {
    char *key;
    char *value;
    int64_t revision;
    uint64_t time;
};

struct sim_request {
    struct transaction transaction;
    struct sim_gateway *sender; /* NULL once it has given up */
    uint64_t commit_at;
    uint64_t reply_at;
    enum verdict verdict;
    int64_t revision;
    bool lost;
    struct sim_request *prev, *next;
};

unsigned world_random(struct world *world, unsigned below)
{
    return (unsigned)rand_r(&world->seed) % below;
}

static struct sim_key *find_key(const struct world *world, const char *name)
{
    struct sim_key *key;

    HASH_FIND_STR(world->keys, name, key);
    return key;
}

static void audit_shares(struct world *world, const char *key)
{
    const char *limit = strchr(key, ' ');
    const struct shared_limit *shared = limit ? replica_limit(&world->audit, limit + 1) : NULL;
    uint64_t shares = 0;

    for (size_t i = 0; shared && i < shared->claim_count; i++)
        shares += shared->claims[i].revision > world->restored ? shared->claims[i].share : 0;
    assert_in_range(shares, 0, world->limit);
}

static void put_key(struct world *world, const char *name, const char *value, int64_t revision)
{
    struct sim_key *key = find_key(world, name);

    if (!key && !value)
        return;

    struct sim_event event = {must_format("%s", name), value ? must_format("%s", value) : NULL,
                              revision, world->now};

    APPEND(world->events, world->event_count) = event;
    if (!key) {
        key = must_calloc(1, sizeof(*key));
        key->key = event.key;
        HASH_ADD_KEYPTR(hh, world->keys, key->key, strlen(key->key), key);
    }
    key->value = event.value;
    key->revision = event.revision;
    if (!value) {
        HASH_DEL(world->keys, key);
        free(key);
    }
    assert_int_equal(replica_apply(&world->audit, event.key, value, event.revision), 0);
    audit_shares(world, event.key);
}

static void change_key(struct world *world, const char *name, const char *value)
{
    put_key(world, name, value, world->revision + 1);
}

static void operate(struct world *world, const struct operation *operation)
{
    struct sim_key *key = operation->prefix ? world->keys : NULL;

    if (!operation->prefix)
        change_key(world, operation->key, operation->value);
    for (struct sim_key *next; key; key = next) {
        next = key->hh.next;
        if (strncmp(key->key, operation->key, strlen(operation->key)) == 0)
            change_key(world, key->key, NULL);
    }
}

static bool commit(struct world *world, struct transaction *transaction)
{
    size_t events = world->event_count;
    bool holds = true;

    for (size_t i = 0; i < transaction->condition_count; i++) {
        const struct sim_key *key = find_key(world, transaction->conditions[i].key);

        holds &= (key ? key->revision : 0) == transaction->conditions[i].revision;
    }
    for (size_t i = 0; holds && i < transaction->operation_count; i++)
        operate(world, &transaction->operations[i]);
    world->revision += world->event_count > events;
    world->totals.transactions++;
    world->totals.conflicts += !holds;
    world->totals.largest = MAX(world->totals.largest, transaction->operation_count);
    transaction_clear(transaction);
    return holds;
}

bool world_forget(struct world *world, const struct sim_gateway *gateway)
{
    const struct peer *peer = replica_find_peer(&world->audit, gateway->name);
    AUTO_FREE struct transaction *transaction = must_calloc(1, sizeof(*transaction));

    if (peer)
        member_forget(peer, transaction);
    return peer && commit(world, transaction);
}

static void hang_up(struct sim_gateway *gateway, uint64_t now)
{
    if (gateway->request)
        gateway->request->sender = NULL;
    gateway->request = NULL;
    member_go_offline(&gateway->member);
    gateway->connect_at = now + RECONNECT_MS;
}

void world_snapshot(struct world *world)
{
    free(world->snapshot);
    world->snapshot = NULL;
    world->snapshot_size = 0;
    world->snapshot_revision = world->revision;
    for (const struct sim_key *key = world->keys; key; key = key->hh.next)
        APPEND(world->snapshot, world->snapshot_size) =
            (struct sim_event){key->key, key->value, key->revision, world->now};
}

/* Requests that are on their way may still reach the new etcd. */
void world_wipe(struct world *world)
{
    while (world->keys)
        change_key(world, world->keys->key, NULL);
    world->revision = 1;
    world->restored = 0;
    for (size_t i = 0; i < world->gateway_count; i++) {
        struct sim_gateway *gateway = &world->gateways[i];

        if (gateway->up)
            hang_up(gateway, world->now + world_random(world, RETRY_MS_MOST));
    }
}

void world_restore(struct world *world, int64_t bump)
{
    world_wipe(world);
    world->restored = world->snapshot_revision;
    for (size_t i = 0; i < world->snapshot_size; i++)
        put_key(world, world->snapshot[i].key, world->snapshot[i].value,
                world->snapshot[i].revision);
    world->revision = world->snapshot_revision + bump;
    for (size_t i = 0; i < world->gateway_count; i++)
        world->gateways[i].lease_end = world->now + MEMBER_LEASE_MS;
}

static void reply(struct world *world, struct sim_request *request)
{
    struct sim_gateway *gateway = request->sender;

    if (request->lost || gateway->cut_off) {
        member_conclude(&gateway->member, VERDICT_UNKNOWN, 0, world->now);
        hang_up(gateway, world->now);
        return;
    }
    member_conclude(&gateway->member, request->verdict, request->revision, world->now);
    gateway->request = NULL;
    request->sender = NULL;
    if (request->verdict == VERDICT_DONE)
        gateway->tick_at = MIN(gateway->tick_at, world->now + WATCH_MS);
}

static void serve_requests(struct world *world)
{
    struct sim_request *request;
    struct sim_request *next;

    DL_FOREACH_SAFE(world->requests, request, next) {
        if (world->now >= request->commit_at) {
            request->commit_at = NEVER;
            request->verdict =
                commit(world, &request->transaction) ? VERDICT_DONE : VERDICT_CONFLICT;
            request->revision = world->revision;
        }
        if (request->sender && world->now >= request->reply_at)
            reply(world, request);
        if (!request->sender && request->commit_at == NEVER) {
            DL_DELETE(world->requests, request);
            free(request);
        }
    }
}

static void propose(struct world *world, struct sim_gateway *gateway)
{
    static struct transaction transaction;

    if (!member_propose(&gateway->member, world->now, &transaction))
        return;

    struct sim_request *request = must_calloc(1, sizeof(*request));
    bool lost = world_random(world, 100) < world->loss_percent;
    uint64_t delay = lost && world_random(world, 2) ? LATE_MS : COMMIT_MS;

    *request =
        (struct sim_request){.transaction = transaction,
                             .sender = gateway,
                             .commit_at = world->now + COMMIT_MS + world_random(world, delay),
                             .lost = lost};
    request->reply_at =
        lost ? world->now + world_random(world, TIMEOUT_MS) : request->commit_at + REPLY_MS;
    transaction.condition_count = transaction.operation_count = 0;
    gateway->request = request;
    DL_APPEND(world->requests, request);
}

static void connect_to_etcd(struct world *world, struct sim_gateway *gateway)
{
    struct replica *replica = &gateway->member.replica;

    replica_clear(replica);
    for (const struct sim_key *key = world->keys; key; key = key->hh.next)
        assert_int_equal(replica_apply(replica, key->key, key->value, key->revision), 0);
    replica->revision = world->revision;
    gateway->watched = world->event_count;
    member_go_online(&gateway->member);
}

static void follow_etcd(struct world *world, struct sim_gateway *gateway)
{
    struct member *member = &gateway->member;

    if (member->membership != MEMBERSHIP_OFFLINE && (gateway->cut_off || member_is_evicted(member)))
        hang_up(gateway, world->now);
    if (gateway->cut_off ||
        (member->membership == MEMBERSHIP_OFFLINE && world->now < gateway->connect_at))
        return;
    if (member->membership == MEMBERSHIP_OFFLINE)
        connect_to_etcd(world, gateway);
    if (member->membership == MEMBERSHIP_JOINED)
        gateway->lease_end = world->now + MEMBER_LEASE_MS;
    for (; gateway->watched < world->event_count; gateway->watched++) {
        const struct sim_event *event = &world->events[gateway->watched];

        if (event->time + WATCH_MS > world->now)
            break;
        assert_int_equal(replica_apply(&member->replica, event->key, event->value, event->revision),
                         0);
        world->totals.events++;
        world->totals.bytes += strlen(event->key) + (event->value ? strlen(event->value) : 0);
    }
}

/* Daemons with the same name share one key. */
static void end_lease(struct world *world, struct sim_gateway *gateway)
{
    AUTO_FREE char *key = must_format(KEY_ALIVE, gateway->name);
    bool renewed = false;

    for (size_t i = 0; i < world->gateway_count; i++)
        renewed |= strcmp(world->gateways[i].name, gateway->name) == 0 &&
                   world->gateways[i].lease_end > world->now;
    if (renewed || !find_key(world, key))
        return;
    change_key(world, key, NULL);
    world->revision++;
}

static void end_connections(struct world *world, struct sim_gateway *gateway)
{
    uint64_t elapsed = gateway->stuck ? 0 : world->now - gateway->moved_at;

    gateway->moved_at = world->now;
    for (size_t i = 0; i < world->limit_count; i++) {
        struct sim_load *load = &gateway->loads[i];

        if (!load->running)
            continue;

        uint64_t ends =
            (load->running * elapsed + world_random(world, world->hold_ms)) / world->hold_ms;

        ends = MIN(ends, load->running);
        load->running -= ends;
        world->running[i] -= ends;
    }
}

/* As the scheduler would, and then what the daemon's exchange sees of it. */
static void exchange(struct world *world, struct sim_gateway *gateway)
{
    for (size_t i = 0; i < world->limit_count; i++) {
        struct sim_load *load = &gateway->loads[i];

        load->cap = MIN(load->limit->own.cap, gateway->limit);

        uint32_t wanted = MIN(load->clients, load->cap);
        uint32_t admitted = wanted - MIN(wanted, load->running);
        uint32_t excess = load->clients - MIN(load->clients, load->running + admitted);

        load->running += admitted;
        load->served += admitted;
        world->running[i] += admitted;
        if (admitted)
            assert_in_range(world->running[i], 0, world->limit);
        if (load->running || !load->clients)
            load->served_at = world->now;
        load->longest_wait = MAX(load->longest_wait, world->now - load->served_at);
        member_observe(&gateway->member, load->limit,
                       &(struct usage){.limit = gateway->limit,
                                       .ceiling = gateway->limit,
                                       .running = load->running,
                                       .demand = load->running + (world->sorter ? 0 : excess),
                                       .refused = world->sorter ? excess : 0,
                                       .used = load->running},
                       world->now);
    }
    member_end_sample(&gateway->member, world->now);
}

static void write_memo(struct sim_gateway *gateway)
{
    json_decref(gateway->cache);
    gateway->cache = share_cache_content("fleet", &gateway->member, true);
    gateway->member.cache_is_stale = false;
}

static void tick(struct world *world, struct sim_gateway *gateway)
{
    gateway->tick_at = world->now + MEMBER_TICK_MS;
    end_connections(world, gateway);
    if (world->now >= gateway->lease_end &&
        (!gateway->up || gateway->cut_off || gateway->member.membership == MEMBERSHIP_CONTESTED))
        end_lease(world, gateway);
    if (!gateway->up)
        return;
    follow_etcd(world, gateway);
    exchange(world, gateway);
    if (member_plan(&gateway->member, world->now))
        exchange(world, gateway);
    propose(world, gateway);
    if (gateway->member.cache_is_stale)
        write_memo(gateway);
}

void world_run(struct world *world, uint64_t milliseconds)
{
    for (uint64_t end = world->now + milliseconds; world->now < end; world->now += STEP_MS) {
        serve_requests(world);
        for (size_t i = 0; i < world->gateway_count; i++)
            if (world->now >= world->gateways[i].tick_at)
                tick(world, &world->gateways[i]);
    }
}

uint64_t world_run_until(struct world *world, const struct sim_gateway *gateway, uint32_t running)
{
    uint64_t start = world->now;

    while ((gateway ? gateway->loads[0].running : world->running[0]) < running) {
        assert_in_range(world->now - start, 0, PATIENCE_MS);
        world_run(world, STEP_MS);
    }
    return world->now - start;
}

void world_set_clients(struct world *world, struct sim_gateway *gateway, uint32_t clients)
{
    for (size_t i = 0; i < world->limit_count; i++)
        gateway->loads[i].clients = clients;
}

void world_kill(struct sim_gateway *gateway)
{
    if (!gateway->up)
        return;
    hang_up(gateway, 0);
    member_free(&gateway->member);
    gateway->up = false;
}

void world_start(struct world *world, struct sim_gateway *gateway, const char *token)
{
    member_init(&gateway->member, gateway->name, token, world_random(world, RAND_MAX));
    share_cache_restore(gateway->cache, &gateway->member);
    write_memo(gateway);
    for (size_t i = 0; i < world->limit_count; i++) {
        AUTO_FREE char *name = must_format("s/%s/%zu", world->sorter ? "sorter" : "director", i);

        gateway->loads[i].limit = replica_limit(&gateway->member.replica, name);
        gateway->loads[i].served_at = world->now;
    }
    gateway->up = true;
    gateway->connect_at = world->now;
    gateway->tick_at = world->now + world_random(world, MEMBER_TICK_MS);
}

void world_take_over(struct world *world, struct sim_gateway *gateway)
{
    AUTO_FREE char *token = must_format("%s", gateway->member.token);
    json_auto_t *cache = json_incref(gateway->cache);

    world_kill(gateway);
    world_start(world, gateway, token);
    share_cache_restore_shares(cache, &gateway->member);
    write_memo(gateway);
    member_plan(&gateway->member, world->now);
}

void world_power_off(struct world *world, struct sim_gateway *gateway)
{
    world_kill(gateway);
    json_decref(gateway->cache);
    gateway->cache = NULL;
    for (size_t i = 0; i < world->limit_count; i++) {
        world->running[i] -= gateway->loads[i].running;
        gateway->loads[i].running = 0;
    }
}

void world_open(struct world *world)
{
    world->now = 1000000;
    world->revision = 1;
    world->gateways = must_calloc(world->gateway_count, sizeof(*world->gateways));
    world->running = must_calloc(world->limit_count, sizeof(*world->running));
    replica_init(&world->audit, "audit");
    for (size_t i = 0; i < world->gateway_count; i++) {
        struct sim_gateway *gateway = &world->gateways[i];

        snprintf(gateway->name, sizeof(gateway->name), "g%u", (unsigned)i);
        gateway->loads = must_calloc(world->limit_count, sizeof(*gateway->loads));
        gateway->limit = world->limit;
        gateway->moved_at = world->now;
        world_start(world, gateway, gateway->name);
    }
}

void world_close(struct world *world)
{
    struct sim_key *key = world->keys;

    for (size_t i = 0; i < world->gateway_count; i++) {
        world_power_off(world, &world->gateways[i]);
        free(world->gateways[i].loads);
    }
    for (struct sim_request *request = world->requests, *next; request; request = next) {
        next = request->next;
        transaction_clear(&request->transaction);
        free(request);
    }
    HASH_CLEAR(hh, world->keys);
    for (struct sim_key *next; key; key = next) {
        next = key->hh.next;
        free(key);
    }
    for (size_t i = 0; i < world->event_count; i++) {
        free(world->events[i].key);
        free(world->events[i].value);
    }
    replica_free(&world->audit);
    free(world->snapshot);
    free(world->events);
    free(world->running);
    free(world->gateways);
}
