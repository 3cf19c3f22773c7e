#include "guard/survey.h"

#include <bpf/bpf.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/pins.h"
#include "guard/sockets.h"

static struct endpoint local_end(const struct host_socket *socket)
{
    return (struct endpoint){socket->tuple.local, socket->tuple.local_port, 0};
}

static bool list(struct guards *guards, bool listeners, struct host_sockets *sockets)
{
    int error = sockets_list(guards->diag, listeners, guards->addresses.ports, sockets);

    if (error)
        guards_complain(guards, "cannot list the host's sockets: %s", strerror(-error));
    return !error;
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

/* An outsider must not be refused for limits that it does not count toward. */
static void note_outsider(struct guards *guards, const struct host_socket *listener,
                          uint8_t *services)
{
    struct conductor *conductor = guards->conductor;
    struct endpoint endpoint = local_end(listener);

    for (size_t i = 0; i < guards->addresses.count; i++) {
        uint32_t index = guards->addresses.at[i].service;

        if (!may_accept(listener, &guards->addresses.at[i].endpoint))
            continue;
        if (!guards->programs.states[index].has_outsider)
            announce(&conductor->event_queue, "guard", conductor->service_at[index]->config->name,
                     "the server on %s is not guarded: it began to listen outside the cgroup",
                     endpoint_text(&endpoint).text);
        guards->programs.states[index].has_outsider = true;
        setbit(services, index);
    }
}

struct cookies {
    uint64_t *at;
    size_t count;
};

static void keep_cookie(void *context, const void *cookie, const void *)
{
    struct cookies *cookies = context;

    if (cookies->count < GUARD_LISTENERS_MAX)
        cookies->at[cookies->count++] = *(const uint64_t *)cookie;
}

/* The map is read first, so that a listener that the kernel adds meanwhile is not taken for gone.
 */
void survey_listeners(struct guards *guards)
{
    const struct guard_programs *programs = &guards->programs;
    AUTO_FREE uint64_t *room = must_resize(NULL, GUARD_LISTENERS_MAX, sizeof(*room));
    AUTO_SOCKETS struct host_sockets listeners = {};
    struct cookies known = {room, 0};
    uint8_t with_outsider[SERVICES_MAX / NBBY] = {};

    map_walk(programs->map.listeners, keep_cookie, &known);
    if (!list(guards, true, &listeners))
        return;
    for (size_t i = 0; i < known.count; i++)
        if (!sockets_find(&listeners, known.at[i]))
            bpf_map_delete_elem(programs->map.listeners, &known.at[i]);
    for (size_t i = 0; i < listeners.count; i++) {
        const struct host_socket *listener = &listeners.at[i];

        if (!programs->host->ports[ntohs(listener->tuple.local_port)])
            continue;
        bpf_map_update_elem(programs->map.listeners, &listener->cookie, &(__u32){}, BPF_NOEXIST);
        if (!cgroups_cover(&guards->cgroups, listener->cgroup))
            note_outsider(guards, listener, with_outsider);
    }
    for (size_t i = 0; i < guards->addresses.count; i++) {
        uint32_t index = guards->addresses.at[i].service;

        programs->states[index].has_outsider = isset(with_outsider, index) != 0;
    }
}

static uint32_t guard_of(struct guards *guards, const struct host_socket *socket)
{
    if (!socket)
        return NOT_GUARDED;

    struct endpoint local = local_end(socket);
    uint32_t service = guarded_addresses_find(&guards->addresses, &local);

    return service != NOT_GUARDED && cgroups_cover(&guards->cgroups, socket->cgroup) ? service
                                                                                     : NOT_GUARDED;
}

/*
 * Connections come and go during a survey, and a listing can skip one. So the map is read between
 * two listings, and only a difference from both of them counts.
 */
struct survey {
    struct guards *guards;
    struct host_sockets before;
    bool *counted; /* for each of `before` */
    struct cookies strays;
    size_t strays_capacity;
};

static void compare(void *context, const void *key, const void *value)
{
    struct survey *survey = context;
    const struct guard_connection *connection = value;
    uint64_t cookie = *(const uint64_t *)key;
    const struct host_socket *socket = sockets_find(&survey->before, cookie);
    struct cookies *strays = &survey->strays;

    if (guard_of(survey->guards, socket) == connection->service) {
        survey->counted[socket - survey->before.at] = true;
        return;
    }
    if (strays->count == survey->strays_capacity) {
        survey->strays_capacity = strays->count * 2 + 16;
        strays->at = must_resize(strays->at, survey->strays_capacity, sizeof(*strays->at));
    }
    strays->at[strays->count++] = cookie;
}

static bool is_uncounted(struct survey *survey, size_t position)
{
    const struct host_socket *socket = &survey->before.at[position];

    return !survey->counted[position] && socket->in_use &&
           guard_of(survey->guards, socket) != NOT_GUARDED;
}

static bool agrees(struct survey *survey)
{
    for (size_t i = 0; i < survey->before.count; i++)
        if (is_uncounted(survey, i))
            return false;
    return !survey->strays.count;
}

static void adopt(struct guards *guards, const struct host_socket *socket)
{
    struct guard_command order = {.opcode = GUARD_ADOPT,
                                  .cookie = socket->cookie,
                                  .connection = {.since = guards->conductor->loop.now * NS_PER_MS,
                                                 .tuple = socket->tuple,
                                                 .service = guard_of(guards, socket),
                                                 .bound_ifindex = socket->bound_ifindex}};

    if (!guard_programs_run(&guards->programs, order))
        guards_complain(guards, "some guarded connections are not counted: MaxFlows is reached");
}

static void settle(struct survey *survey)
{
    struct guards *guards = survey->guards;
    AUTO_SOCKETS struct host_sockets after = {};

    if (!list(guards, false, &after))
        return;
    for (size_t i = 0; i < survey->strays.count; i++) {
        uint64_t cookie = survey->strays.at[i];

        if (guard_of(guards, sockets_find(&after, cookie)) == NOT_GUARDED)
            guard_programs_run(&guards->programs,
                               (struct guard_command){.opcode = GUARD_RELEASE, .cookie = cookie});
    }
    for (size_t i = 0; i < survey->before.count; i++) {
        const struct host_socket *socket = sockets_find(&after, survey->before.at[i].cookie);

        if (is_uncounted(survey, i) && socket && socket->in_use)
            adopt(guards, socket);
    }
}

void survey_connections(struct guards *guards)
{
    struct survey survey = {.guards = guards};

    if (list(guards, false, &survey.before)) {
        survey.counted = must_calloc(survey.before.count + 1, sizeof(*survey.counted));
        if (map_walk(guards->programs.map.sockets, compare, &survey) == 0 && !agrees(&survey))
            settle(&survey);
    }
    sockets_free(&survey.before);
    free(survey.counted);
    free(survey.strays.at);
}

static void count_client(void *context, const void *cookie, const void *value)
{
    const struct guards *guards = context;
    const struct guard_connection *connection = value;

    if (!(connection->holder & GUARD_COUNTS_FOR_CLIENT) &&
        guards->conductor->service_states[connection->service].max_per_client != UNLIMITED)
        guard_programs_run(&guards->programs,
                           (struct guard_command){.opcode = GUARD_COUNT_CLIENT,
                                                  .cookie = *(const uint64_t *)cookie});
}

void survey_clients(struct guards *guards)
{
    map_walk(guards->programs.map.sockets, count_client, guards);
}
