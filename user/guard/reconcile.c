/* Comparing what the guards count with the host's sockets, to catch what no hook has seen. */
#include <bpf/bpf.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/pins.h"
#include "config/array.h"
#include "guard/sockets.h"
#include "guard/state.h"

static struct endpoint local_end(const struct host_socket *socket)
{
    return (struct endpoint){socket->tuple.local, socket->tuple.local_port, 0};
}

static bool may_accept(const struct host_socket *listener, const struct endpoint *guarded)
{
    const struct address *bound = &listener->tuple.local;

    if (listener->tuple.local_port != guarded->port)
        return false;
    if (address_is_ipv4(bound) != address_is_ipv4(&guarded->address))
        return !address_is_ipv4(bound) && address_is_any(bound) && !listener->ipv6_only;
    return address_is_any(bound) || address_is_any(&guarded->address) ||
           address_equal(bound, &guarded->address);
}

/* The clients of a listener outside the cgroups are not counted, so they must not be refused. */
static void note_unguarded_listener(struct guards *guards, const struct host_socket *listener,
                                    struct index_set *services)
{
    struct endpoint endpoint = local_end(listener);

    for (size_t i = 0; i < guards->address_count; i++) {
        uint32_t index = guards->addresses[i].service;

        if (!may_accept(listener, &guards->addresses[i].endpoint))
            continue;
        if (!guards->programs.states[index].has_unguarded_listener)
            guards_notify(guards, index,
                          "the server on %s is not guarded: it began to listen outside the cgroup",
                          endpoint_text(&endpoint).text);
        guards->programs.states[index].has_unguarded_listener = true;
        setbit(services->bits, index);
    }
}

static void add_cookie(void *context, const void *cookie, const void *)
{
    struct host_sockets *sockets = context;

    APPEND(sockets->at, sockets->count) = (struct host_socket){.cookie = *(const uint64_t *)cookie};
}

/* The map is read first, or a listener that the kernel adds meanwhile would seem to be gone. */
void reconcile_listeners(struct guards *guards)
{
    const struct guard_programs *programs = &guards->programs;
    AUTO_SOCKETS struct host_sockets listeners = {};
    AUTO_SOCKETS struct host_sockets known = {};
    struct index_set unguarded = {};

    map_walk(programs->map.listeners, add_cookie, &known);
    if (!sockets_list(guards, true, &listeners))
        return;
    for (size_t i = 0; i < known.count; i++)
        if (!sockets_find(&listeners, known.at[i].cookie))
            bpf_map_delete_elem(programs->map.listeners, &known.at[i].cookie);
    for (size_t i = 0; i < listeners.count; i++) {
        const struct host_socket *listener = &listeners.at[i];

        if (!programs->host->ports[ntohs(listener->tuple.local_port)])
            continue;
        bpf_map_update_elem(programs->map.listeners, &listener->cookie, &(__u32){}, BPF_NOEXIST);
        if (!cgroups_cover(&guards->cgroups, listener->cgroup))
            note_unguarded_listener(guards, listener, &unguarded);
    }
    for (size_t i = 0; i < guards->service_count; i++) {
        uint32_t index = guards->services[i].index;

        programs->states[index].has_unguarded_listener = isset(unguarded.bits, index) != 0;
    }
}

static uint32_t guard_of(struct guards *guards, const struct host_socket *socket)
{
    if (!socket)
        return NOT_GUARDED;

    struct endpoint local = local_end(socket);
    uint32_t service = addresses_match(guards, &local);

    return service != NOT_GUARDED && cgroups_cover(&guards->cgroups, socket->cgroup) ? service
                                                                                     : NOT_GUARDED;
}

/*
 * Connections come and go meanwhile, and a listing can skip one. So the map is read between
 * two listings, and only a difference from both of them counts.
 */
struct comparison {
    struct guards *guards;
    struct host_sockets before;
    bool *counted; /* for each of `before` */
    struct host_sockets
        stale; /* cookies in the map that `before` has for no guard, or for another */
};

static void compare(void *context, const void *key, const void *value)
{
    struct comparison *comparison = context;
    const struct guard_connection *connection = value;
    const struct host_socket *socket = sockets_find(&comparison->before, *(const uint64_t *)key);

    if (guard_of(comparison->guards, socket) == connection->service)
        comparison->counted[socket - comparison->before.at] = true;
    else
        add_cookie(&comparison->stale, key, value);
}

static bool is_uncounted(struct comparison *comparison, size_t position)
{
    const struct host_socket *socket = &comparison->before.at[position];

    return !comparison->counted[position] && socket->in_use &&
           guard_of(comparison->guards, socket) != NOT_GUARDED;
}

static bool agrees(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->before.count; i++)
        if (is_uncounted(comparison, i))
            return false;
    return !comparison->stale.count;
}

static void adopt(struct guards *guards, const struct host_socket *socket)
{
    struct guard_command command = {.opcode = GUARD_ADOPT,
                                    .cookie = socket->cookie,
                                    .connection = {.since = guards->setup.loop->now * NS_PER_MS,
                                                   .tuple = socket->tuple,
                                                   .service = guard_of(guards, socket),
                                                   .bound_ifindex = socket->bound_ifindex}};

    if (!guard_programs_run(&guards->programs, command))
        guards_warn(guards, "some guarded connections are not counted: MaxFlows is reached");
}

static void correct_map(struct comparison *comparison)
{
    struct guards *guards = comparison->guards;
    AUTO_SOCKETS struct host_sockets after = {};

    if (!sockets_list(guards, false, &after))
        return;
    for (size_t i = 0; i < comparison->stale.count; i++) {
        uint64_t cookie = comparison->stale.at[i].cookie;

        if (guard_of(guards, sockets_find(&after, cookie)) == NOT_GUARDED)
            guard_programs_run(&guards->programs,
                               (struct guard_command){.opcode = GUARD_RELEASE, .cookie = cookie});
    }
    for (size_t i = 0; i < comparison->before.count; i++) {
        const struct host_socket *socket = sockets_find(&after, comparison->before.at[i].cookie);

        if (is_uncounted(comparison, i) && socket && socket->in_use)
            adopt(guards, socket);
    }
}

void reconcile_connections(struct guards *guards)
{
    struct comparison comparison = {.guards = guards};

    if (sockets_list(guards, false, &comparison.before)) {
        comparison.counted = must_calloc(comparison.before.count + 1, sizeof(*comparison.counted));
        if (map_walk(guards->programs.map.sockets, compare, &comparison) == 0 &&
            !agrees(&comparison))
            correct_map(&comparison);
    }
    sockets_free(&comparison.before);
    free(comparison.counted);
    sockets_free(&comparison.stale);
}

static void count_client(void *context, const void *cookie, const void *value)
{
    const struct guards *guards = context;
    const struct guard_connection *connection = value;

    if (!(connection->owner & GUARD_COUNTS_FOR_CLIENT) &&
        guards->setup.services[connection->service].max_per_client != UNLIMITED)
        guard_programs_run(&guards->programs,
                           (struct guard_command){.opcode = GUARD_COUNT_CLIENT,
                                                  .cookie = *(const uint64_t *)cookie});
}

void reconcile_clients(struct guards *guards)
{
    map_walk(guards->programs.map.sockets, count_client, guards);
}
