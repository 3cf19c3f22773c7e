#include "guard/guards.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <unistd.h>

#include "config/array.h"
#include "guard/state.h"
#include "net/netlink.h"
#include "net/wire.h"

#define TICK_MS 1000
#define WARNING_PAUSE_MS 10000
#define RECONCILE_PAUSE_MAX_MS 30000
/* However many connections there are, reconciling takes at most one part in this of the time. */
#define RECONCILE_TIME_DIVISOR 500
#define RESETS_PER_TURN 256
#define FAST_OPEN_SERVER 2

void guards_notify(struct guards *guards, uint32_t service, const char *format, ...)
{
    const struct guard_setup *setup = &guards->setup;
    char text[PATH_MAX];
    va_list arguments;

    if (service == NOT_GUARDED) {
        if (setup->loop->now < guards->quiet_until)
            return;
        guards->quiet_until = setup->loop->now + WARNING_PAUSE_MS;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    setup->on_notice(setup->context, service == NOT_GUARDED ? "" : setup->services[service].name,
                     text);
}

static void publish_fast_open(const struct guards *guards)
{
    AUTO_CLOSE int fd = open("/proc/sys/net/ipv4/tcp_fastopen", O_RDONLY | O_CLOEXEC);
    char text[16] = "";

    if (fd >= 0 && read(fd, text, sizeof(text) - 1) > 0)
        guards->programs.host->fast_open = strtol(text, NULL, 10) & FAST_OPEN_SERVER;
}

static void expire_pending(const struct guards *guards, uint64_t now_ns)
{
    guard_programs_run(&guards->programs,
                       (struct guard_command){.opcode = GUARD_EXPIRE_PENDING, .now = now_ns});
}

/* After a change it is repeated soon, since a connection may close just as it is adopted. */
static void reconcile(struct guards *guards, bool after_change)
{
    reconcile_listeners(guards);
    if (!after_change && guards->setup.loop->now < guards->reconcile_at)
        return;

    uint64_t began = clock_now();

    reconcile_connections(guards);
    guards->reconcile_pause =
        after_change ? TICK_MS / 2 : MIN(guards->reconcile_pause * 2, RECONCILE_PAUSE_MAX_MS);
    guards->reconcile_at =
        began + MAX(guards->reconcile_pause,
                    after_change ? 0 : (clock_now() - began) * RECONCILE_TIME_DIVISOR);
}

static void count_clients(struct guards *guards)
{
    if (guards->clients_uncounted)
        reconcile_clients(guards);
    guards->clients_uncounted = false;
}

static void on_new_cgroup(evutil_socket_t fd, short, void *context)
{
    struct guards *guards = context;
    char events[sizeof(struct inotify_event) + PATH_MAX];

    loop_read_clock(guards->setup.loop);
    if (read(fd, events, sizeof(events)) > 0 && !guards->prepared && cgroups_update(guards))
        reconcile(guards, true);
}

/* For a handshake that was in flight when the last place went. Only the client is reset: it resets
 * the server's request socket when the SYN-ACK is resent. */
static int on_reset(void *context, void *data, size_t)
{
    struct guards *guards = context;
    const struct guard_reset *reset = data;

    if (clock_now() * NS_PER_MS < reset->refused_at + GUARD_RESET_WITHIN_NS)
        wire_send_segment(&reset->tuple, reset->ifindex,
                          (struct bare_segment){.seq = reset->seq, .flags = FLAG_RST});
    return ++guards->resets_this_turn < RESETS_PER_TURN ? 0 : -EAGAIN;
}

static void on_resets(evutil_socket_t, short, void *context)
{
    struct guards *guards = context;

    guards->resets_this_turn = 0;
    ring_buffer__consume(guards->resets);
}

/* Leaves the kernel as it is. */
static void release(struct guards *guards)
{
    timer_set(guards->setup.loop, &guards->tick, NEVER);
    if (guards->inotify_event)
        event_free(guards->inotify_event);
    close_indirect(&guards->inotify);
    if (guards->resets_event)
        event_free(guards->resets_event);
    ring_buffer__free(guards->resets);
    netlink_close(guards->diag);
    cgroups_free(&guards->cgroups);
    guard_programs_close(&guards->programs);
    free(guards->addresses);
    free(guards->services);
    *guards = (struct guards){.setup = guards->setup};
}

/* With no address left, every place goes back and nothing stays in the kernel. */
static void unload(struct guards *guards)
{
    guard_pins_detach(guards->setup.instance, NULL);
    reconcile_connections(guards);
    expire_pending(guards, UINT64_MAX);
    guard_programs_unpin(&guards->programs);
    release(guards);
}

static void set_tick(struct guards *guards)
{
    timer_set(guards->setup.loop, &guards->tick, guards->setup.loop->now + TICK_MS);
}

static void on_tick(struct timer *timer)
{
    struct guards *guards = CONTAINER_OF(timer, struct guards, tick);

    set_tick(guards);
    publish_fast_open(guards);
    expire_pending(guards, guards->setup.loop->now * NS_PER_MS);
    /* The rest goes by the last commit, and would undo what has been prepared for the next. */
    if (guards->prepared)
        return;
    if (!guards->address_count) {
        unload(guards);
        return;
    }
    count_clients(guards);
    reconcile(guards, cgroups_update(guards));
}

static int open_descriptors(struct guards *guards)
{
    struct event_base *base = guards->setup.loop->base;
    const short readable = EV_READ | EV_PERSIST;
    int ring = guards->programs.map.resets;

    if (!(guards->diag = netlink_open(NETLINK_SOCK_DIAG)) ||
        !(guards->resets = ring_buffer__new(ring, on_reset, guards, NULL)) ||
        (guards->inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) < 0)
        return -errno;
    guards->inotify_event =
        must_exist(event_new(base, guards->inotify, readable, on_new_cgroup, guards));
    guards->resets_event = must_exist(event_new(base, ring, readable, on_resets, guards));
    return event_add(guards->inotify_event, NULL) || event_add(guards->resets_event, NULL) ? -ENOMEM
                                                                                           : 0;
}

static int load(struct guards *guards)
{
    *guards = (struct guards){.setup = guards->setup, .inotify = -1, .tick.fire = on_tick};

    int error = guard_programs_load(&guards->programs, &guards->setup) ?: open_descriptors(guards);

    if (error)
        release(guards);
    else
        set_tick(guards);
    return error;
}

struct guards *guards_open(const struct guard_setup *setup)
{
    struct guards *guards = must_calloc(1, sizeof(*guards));

    guards->setup = *setup;
    return guards;
}

void guards_close(struct guards *guards)
{
    if (guards_are_loaded(guards) && guard_pins_in_force(guards->setup.instance))
        release(guards);
    else if (guards_are_loaded(guards))
        unload(guards);
    free(guards);
}

bool guards_are_loaded(const struct guards *guards)
{
    return guards->programs.skeleton;
}

/* A failure comes up again in guards_prepare(), which reports it. */
void guards_preload(struct guards *guards)
{
    if (!guards->setup.no_ebpf && guard_pins_in_force(guards->setup.instance))
        guards->prepared = load(guards) == 0;
}

static const struct service_config *first_guard(const struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++)
        if (config->services[i].guard_count)
            return &config->services[i];
    return NULL;
}

char *guards_prepare(struct guards *guards, const struct config *config)
{
    const struct guard_setup *setup = &guards->setup;
    const struct service_config *first = first_guard(config);
    char *fault = NULL;
    int error = 0;

    if (setup->no_ebpf)
        return first ? must_format("%s: a guard needs eBPF, and %s", first->name, setup->no_ebpf)
                     : NULL;
    if (!guards_are_loaded(guards) && (first || guard_pins_exist(setup->instance)))
        error = load(guards);
    if (!error && first)
        error = guard_pins_attach_namespace(setup->instance, &guards->programs);
    if (error)
        fault = must_format("cannot set up the guards' eBPF programs: %s", strerror(-error));
    for (size_t i = 0; !fault && i < config->service_count; i++)
        if (config->services[i].guard_count)
            fault = cgroups_prepare(guards, &config->services[i]);
    guards->prepared = !fault && guards_are_loaded(guards);
    return fault;
}

/* The next tick detaches what was prepared in vain. */
void guards_cancel(struct guards *guards)
{
    guards->prepared = false;
}

static void publish_mode(struct guards *guards, uint32_t index, const struct service_config *config)
{
    WRITE_ONCE(guards->programs.states[index].mode,
               config->observe ? GUARD_OBSERVING : GUARD_ENFORCING);
}

/* A new guard starts afresh, whatever an earlier one has left at its index. */
static void take_services(struct guards *guards, const struct config *config,
                          const uint32_t *indexes)
{
    struct index_set existing = guard_pins_services(guards->setup.instance);

    guards->service_count = 0;
    for (size_t i = 0; i < config->service_count; i++) {
        struct guard_state *state = &guards->programs.states[indexes[i]];

        if (!config->services[i].guard_count)
            continue;
        APPEND(guards->services, guards->service_count) =
            (struct guarded_service){indexes[i], config->services[i].cgroup ?: guards->root};
        if (isset(existing.bits, indexes[i]))
            continue;
        state->mode = GUARD_STARTING;
        state->has_unguarded_listener = false;
        state->peak = 0;
        state->admitted = 0;
        memset(state->would_refuse, 0, sizeof(state->would_refuse));
    }
}

void guards_commit(struct guards *guards, const struct config *config, const uint32_t *indexes)
{
    guards->prepared = false;
    if (!guards_are_loaded(guards))
        return;
    guard_pins_renew(guards->setup.instance, &guards->programs);
    publish_fast_open(guards);
    take_services(guards, config, indexes);

    int error = addresses_publish(guards, config, indexes);

    if (error)
        guards_warn(guards, "cannot guard every address: %s", strerror(-error));
    cgroups_update(guards);
    reconcile(guards, true);
    count_clients(guards);
    for (size_t i = 0; i < config->service_count; i++)
        if (config->services[i].guard_count)
            publish_mode(guards, indexes[i], &config->services[i]);
    set_tick(guards);
}

const struct guard_state *guards_state(const struct guards *guards, uint32_t index,
                                       const struct service_config *config)
{
    return config->guard_count && guards_are_loaded(guards) ? &guards->programs.states[index]
                                                            : NULL;
}

void guards_publish(struct guards *guards, uint32_t index, const struct service_config *config,
                    bool starts_counting_clients)
{
    const struct guard_state *state = guards_state(guards, index, config);

    if (!state || state->mode == GUARD_STARTING)
        return;
    guards->clients_uncounted |= starts_counting_clients;
    /* A reload may give many guards a MaxPerClient, and one walk at its commit serves them all. */
    if (!guards->prepared)
        count_clients(guards);
    publish_mode(guards, index, config);
}

/* A bucket of the hash map stays a valid position as entries come and go. */
bool guards_read_page(const struct guards *guards, struct guard_page *page)
{
    __u32 count = GUARD_PAGE_SIZE;
    int error =
        guards_are_loaded(guards)
            ? bpf_map_lookup_batch(guards->programs.map.sockets, &page->bucket, &page->bucket,
                                   page->cookies, page->connections, &count, NULL)
            : -ENODEV;

    page->count = !error || error == -ENOENT ? count : 0;
    return !error;
}
