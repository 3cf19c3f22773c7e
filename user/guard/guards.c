#include "guard/guards.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "core/conductor.h"
#include "core/service.h"
#include "guard/attachment.h"
#include "guard/pins.h"
#include "guard/resets.h"
#include "guard/survey.h"

#define TICK_MS 1000
#define SURVEY_PAUSE_MAX_MS 30000
/* However many connections there are, surveys take at most this part of the time. */
#define SURVEY_SHARE 500
#define FAST_OPEN_SERVER 2

void guards_complain(struct guards *guards, const char *format, ...)
{
    struct conductor *conductor = guards->conductor;
    char text[NOTICE_SIZE];
    va_list arguments;

    if (conductor->loop.now < guards->quiet_until)
        return;
    guards->quiet_until = conductor->loop.now + LOG_QUIET_MS;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    announce(&conductor->event_queue, "guard", "", "%s", text);
}

static void note_fast_open(const struct guards *guards)
{
    AUTO_CLOSE int fd = open("/proc/sys/net/ipv4/tcp_fastopen", O_RDONLY | O_CLOEXEC);
    char text[16] = "";

    if (fd >= 0 && read(fd, text, sizeof(text) - 1) > 0)
        guards->programs.host->fast_open = strtol(text, NULL, 10) & FAST_OPEN_SERVER;
}

static void expire_claims(const struct guards *guards, uint64_t now_ns)
{
    guard_programs_run(&guards->programs,
                       (struct guard_command){.opcode = GUARD_EXPIRE_CLAIMS, .now = now_ns});
}

/* After a change they come soon, since a connection may close just as it is adopted. */
static void survey(struct guards *guards, bool after_change)
{
    uint64_t began = clock_now();

    survey_connections(guards);
    guards->survey_pause =
        after_change ? TICK_MS / 2 : MIN(guards->survey_pause * 2, SURVEY_PAUSE_MAX_MS);
    guards->survey_due =
        began + MAX(guards->survey_pause, after_change ? 0 : (clock_now() - began) * SURVEY_SHARE);
}

static void count_clients(struct guards *guards)
{
    if (guards->clients_uncounted)
        survey_clients(guards);
    guards->clients_uncounted = guards->reconfiguring = false;
}

static void on_creation(evutil_socket_t fd, short, void *context)
{
    struct guards *guards = context;
    char events[sizeof(struct inotify_event) + PATH_MAX];

    conductor_wake(guards->conductor);
    if (read(fd, events, sizeof(events)) > 0 && attachment_update(guards)) {
        survey_listeners(guards);
        survey(guards, true);
    }
}

static void free_guards(struct conductor *conductor)
{
    struct guards *guards = conductor->guards;

    conductor->guards = NULL;
    timer_set(&conductor->loop, &guards->tick, NEVER);
    if (guards->creations_event)
        event_free(guards->creations_event);
    close_indirect(&guards->creations);
    resets_close(guards);
    netlink_close(guards->diag);
    cgroups_free(&guards->cgroups);
    guard_programs_close(&guards->programs);
    free(guards->addresses.at);
    free(guards);
}

/* With no address left, every place goes back and nothing stays in the kernel. */
static void dismantle(struct guards *guards)
{
    guard_pins_detach(guards->conductor->instance, NULL);
    survey_connections(guards);
    expire_claims(guards, UINT64_MAX);
    guard_programs_unpin(&guards->programs);
    free_guards(guards->conductor);
}

static void on_tick(struct timer *timer)
{
    struct guards *guards = CONTAINER_OF(timer, struct guards, tick);
    struct conductor *conductor = guards->conductor;

    timer_set(&conductor->loop, timer, conductor->loop.now + TICK_MS);
    if (!guards->addresses.count) {
        dismantle(guards);
        return;
    }

    bool changed = attachment_update(guards);

    count_clients(guards);
    note_fast_open(guards);
    expire_claims(guards, conductor->loop.now * NS_PER_MS);
    survey_listeners(guards);
    if (changed || conductor->loop.now >= guards->survey_due)
        survey(guards, changed);
}

static int open_channels(struct guards *guards)
{
    guards->diag = netlink_open(NETLINK_SOCK_DIAG);
    if (!guards->diag)
        return -errno;
    guards->creations = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (guards->creations < 0)
        return -errno;
    guards->creations_event = event_new(guards->conductor->loop.base, guards->creations,
                                        EV_READ | EV_PERSIST, on_creation, guards);
    if (!guards->creations_event || event_add(guards->creations_event, NULL))
        return -ENOMEM;
    return resets_open(guards);
}

static int open_guards(struct conductor *conductor)
{
    struct guards *guards = must_calloc(1, sizeof(*guards));

    *guards = (struct guards){.conductor = conductor,
                              .addresses.ports.low = UINT16_MAX,
                              .creations = -1,
                              .tick.fire = on_tick};
    conductor->guards = guards;

    int error = guard_programs_load(&guards->programs, &conductor->programs, conductor->instance);

    error = error ? error : open_channels(guards);
    if (error)
        free_guards(conductor);
    else
        timer_set(&conductor->loop, &guards->tick, conductor->loop.now + TICK_MS);
    return error;
}

static const struct service_config *first_guard(const struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++)
        if (config->services[i].guard_count)
            return &config->services[i];
    return NULL;
}

/* A failure comes up again in guards_prepare(), which reports it. */
void guards_preload(struct conductor *conductor)
{
    if (conductor->ebpf && guard_pins_in_force(conductor->instance))
        open_guards(conductor);
}

char *guards_prepare(struct conductor *conductor, const struct config *config)
{
    const struct service_config *first = first_guard(config);
    int error = 0;

    if (!conductor->ebpf)
        return first ? must_format("%s: a guard needs eBPF, and %s", first->name,
                                   conductor->programs.unavailable)
                     : NULL;
    if (!conductor->guards && (first || guard_pins_exist(conductor->instance)))
        error = open_guards(conductor);
    if (!error && first)
        error = guard_pins_attach_namespace(conductor->instance, &conductor->guards->programs);
    if (error)
        return must_format("cannot set up the guards' eBPF programs: %s", strerror(-error));
    if (!first)
        return NULL;
    conductor->guards->reconfiguring = true;
    return attachment_prepare(conductor->guards, config);
}

static bool has_only_guards(const struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++)
        if (!config->services[i].guard_count)
            return false;
    return true;
}

bool guards_are_alone(const struct conductor *conductor, const struct config *config)
{
    return has_only_guards(config) && !conductor->tickets.count &&
           !guard_pins_count_others(conductor->instance);
}

struct service *guards_find(const struct conductor *conductor, const struct listen_config *address)
{
    uint32_t index = conductor->guards
                         ? guarded_addresses_ask_kernel(&conductor->guards->programs, address)
                         : NOT_GUARDED;

    return index < NOT_GUARDED ? conductor->service_at[index] : NULL;
}

static struct guard_state *state_of(const struct service *service)
{
    struct guards *guards = service->conductor->guards;

    return guards && service->config->guard_count ? &guards->programs.states[service->index] : NULL;
}

static void set_mode(const struct service *service, struct guard_state *state)
{
    WRITE_ONCE(state->mode, service->config->observe ? GUARD_OBSERVING : GUARD_ENFORCING);
}

/* So that the next guard with the same index starts afresh. */
static void forget_former_guard(struct guard_state *state)
{
    state->mode = GUARD_STARTING;
    state->has_outsider = false;
    state->peak = 0;
    state->admitted = 0;
    memset(state->would_refuse, 0, sizeof(state->would_refuse));
}

void guards_commit(struct conductor *conductor)
{
    /* A tick during a long reload may have undone the preparation. */
    AUTO_FREE char *fault = conductor->guards ? NULL : guards_prepare(conductor, conductor->config);
    struct guards *guards = conductor->guards;

    if (!has_only_guards(conductor->config))
        topology_wake(&conductor->topology);
    if (fault)
        announce(&conductor->event_queue, "guard", "", "%s", fault);
    if (!guards)
        return;
    guard_pins_renew(conductor->instance, &guards->programs);
    note_fast_open(guards);

    int error = guarded_addresses_publish(&guards->addresses, &guards->programs, conductor);

    if (error)
        guards_complain(guards, "cannot guard every address: %s", strerror(-error));
    attachment_update(guards);
    survey_listeners(guards);
    survey(guards, true);
    count_clients(guards);
    for (uint32_t index = 0; index < SERVICES_MAX; index++) {
        const struct service *service = conductor->service_at[index];
        struct guard_state *state = &guards->programs.states[index];

        if (service && service->config->guard_count)
            set_mode(service, state);
        else if (state->mode != GUARD_STARTING)
            forget_former_guard(state);
    }
    timer_set(&conductor->loop, &guards->tick, conductor->loop.now + TICK_MS);
}

void guards_publish(const struct service *service, bool starts_counting_clients)
{
    struct guards *guards = service->conductor->guards;
    struct guard_state *state = state_of(service);

    if (!state || state->mode == GUARD_STARTING)
        return;
    guards->clients_uncounted |= starts_counting_clients;
    if (!guards->reconfiguring)
        count_clients(guards);
    set_mode(service, state);
}

void guards_describe(const struct service *service, struct service_view *view)
{
    const struct guard_state *state = state_of(service);

    if (!state)
        return;
    view->lanes.kernel = view->running = view->open = READ_ONCE(state->open);
    view->totals.served.kernel = READ_ONCE(state->admitted);
    view->guard.peak = READ_ONCE(state->peak);
    for (int i = 0; i < REFUSAL_COUNT; i++)
        view->guard.would_refuse[i] = READ_ONCE(state->would_refuse[i]);
}

void guards_close(struct conductor *conductor)
{
    struct guards *guards = conductor->guards;

    if (!guards)
        return;
    /* A drain of the conductor ends with the daemon, and must not shut the servers for good. */
    for (size_t i = 0; i < guards->addresses.count; i++) {
        const struct service *service = conductor->service_at[guards->addresses.at[i].service];

        WRITE_ONCE(service->state->draining, service->admin_state != ADMIN_ACTIVE);
    }
    if (guard_pins_in_force(conductor->instance))
        free_guards(conductor);
    else
        dismantle(guards);
}
