#include "core/conductor.h"

#include <errno.h>
#include <sys/resource.h>
#include <utlist.h>

#include "base/log.h"
#include "core/admission.h"
#include "core/dispatch.h"
#include "core/guarding.h"
#include "core/kernel_lane.h"
#include "core/relay_lane.h"
#include "core/unload.h"
#include "guard/programs.h"

#define TIMERS_PER_TURN 1024

/* Maps, programs, netlink and the like; then control clients and port blocks; then pipes. */
#define FIXED_DESCRIPTORS 61
#define SPARE_DESCRIPTORS_MAX 512
#define PIPE_DESCRIPTORS_MAX 512

static void share_out_descriptors(struct conductor *conductor)
{
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);

    unsigned all = (unsigned)MIN(limit.rlim_cur, INT32_MAX);
    unsigned rest = all - MIN(all, FIXED_DESCRIPTORS);
    unsigned pipes = MIN(rest / 16, PIPE_DESCRIPTORS_MAX);

    conductor->loop.descriptors = rest - MIN(rest / 4, SPARE_DESCRIPTORS_MAX) - pipes;
    conductor->relays.pipes_left = pipes / 2;
}

static void connect_parts(struct conductor *conductor)
{
    struct services *services = &conductor->services;

    services->loop = conductor->datapath.loop = conductor->tickets.loop = &conductor->loop;
    services->datapath = conductor->tickets.datapath = &conductor->datapath;
    services->tickets = conductor->sweep.tickets = &conductor->tickets;
    services->events = &conductor->events;
    services->listeners = &conductor->listeners;
    services->sessions = &conductor->sessions;
    services->sweep = &conductor->sweep;
    conductor->listeners = (struct listeners){.services = services, .relays = &conductor->relays};
    conductor->datapath.instance = conductor->instance;
    conductor->relays.on_event = relay_lane_on_event;
    conductor->relays.now = &conductor->loop.now;
}

int conductor_open(struct conductor *conductor, const struct config *config)
{
    connect_parts(conductor);
    slabs_open(&conductor->tickets, config->pools);
    conductor->sessions.inbox = must_resize(NULL, 1, sizeof(struct inbox));
    conductor->sessions.generation = arc4random();
    conductor->datapath.injector.fd = -1;
    conductor->last_tick = conductor->loop.started = conductor->loop.now = clock_now();
    conductor->loop.base = event_base_new();
    share_out_descriptors(conductor);

    int error = event_queue_open(&conductor->events);
    int relay_error = relays_open(&conductor->relays);

    error = conductor->loop.base ? MIN(error, relay_error) : -ENOMEM;
    return error ? log_failure(error, "cannot start") : 0;
}

int conductor_load(struct conductor *conductor, const struct config *config, bool joining)
{
    int error = datapath_load(&conductor->datapath, config, joining);

    if (error)
        return error;
    if (conductor->datapath.programs.left_pins)
        kernel_unload(conductor->instance, UNLOAD_IF_IDLE, &(struct unload_result){});
    conductor->services.places = &conductor->datapath.programs.conductor->places;
    guarding_open(&conductor->services);
    return 0;
}

void conductor_engage(struct conductor *conductor, const struct config *config)
{
    relays_allow_threads(&conductor->relays, config->workers ?: config_usable_cpus());
    /* This makes up for what changed while no daemon was watching. */
    sweep_request(&conductor->sweep, SWEEP_REROUTE | SWEEP_ADDRESSES);
    datapath_engage(&conductor->datapath, config->source_ports);
    if (guarding_needs_devices(config) || conductor->tickets.count ||
        guard_pins_count_others(conductor->instance))
        topology_attach(&conductor->datapath.topology);
}

static void serve_and_send(struct conductor *conductor)
{
    admission_dispatch(&conductor->services);
    datapath_flush(&conductor->datapath);
    event_queue_flush(&conductor->events);
}

void conductor_catch_up(struct conductor *conductor)
{
    datapath_wake_for(&conductor->datapath, WAKE_NEVER);
    datapath_drain(&conductor->datapath);
    serve_and_send(conductor);
}

bool conductor_turn(struct conductor *conductor)
{
    datapath_wake_for(&conductor->datapath, WAKE_NEVER);
    datapath_drain(&conductor->datapath);
    admission_dispatch(&conductor->services);
    timers_run(&conductor->loop, TIMERS_PER_TURN);

    bool reaped = tickets_reap(&conductor->tickets);

    serve_and_send(conductor);
    sweep_if_reports_lost(&conductor->sweep);
    return reaped;
}

void conductor_tick(struct conductor *conductor)
{
    services_tick(&conductor->services);
    datapath_tick(&conductor->datapath);
    slabs_shrink(&conductor->tickets);
    conductor->last_tick = conductor->loop.now;
}

void conductor_stop(struct conductor *conductor)
{
    struct handshake *handshake;
    struct handshake *next;

    conductor->services.stopping = true;
    listeners_close(&conductor->listeners);
    datapath_drain(&conductor->datapath);
    sessions_stop(&conductor->sessions);
    for (struct service *service = conductor->services.list; service; service = service->next) {
        DL_FOREACH_SAFE(service->handshakes, handshake, next) {
            struct ticket *ticket = handshake->ticket;

            if (ticket->phase == PHASE_CONNECTING)
                kernel_lane_recall(ticket);
            if (ticket_is(ticket, IS_ARRIVING | IS_QUEUED))
                ticket_cut(ticket, ENDING_STOPPED);
        }
    }
}

void conductor_release_connections(struct conductor *conductor)
{
    guarding_close(&conductor->services);
    listeners_close(&conductor->listeners);
    tickets_close(&conductor->tickets);
    services_reap(&conductor->services, true);
}

/* Returns whether anything stays for the next daemon. */
static bool leave_kernel(const struct conductor *conductor)
{
    struct unload_result result;
    int error = kernel_unload(conductor->instance, UNLOAD_AT_STOP, &result);

    if (result.guards)
        log_line("the guards stay in force until `penstock --instance %s unload`",
                 conductor->instance->name);
    if (result.held)
        log_line("slots are still held for ended connections: start again to keep them, "
                 "or run `penstock --instance %s unload`",
                 conductor->instance->name);
    if (error == -EBUSY)
        log_line("%u connections keep flowing in the kernel: start again to adopt them, "
                 "or run `penstock --instance %s unload --force`",
                 result.open, conductor->instance->name);
    else if (error)
        log_failure(error, "cannot unload");
    return error || result.guards || result.held;
}

bool conductor_close(struct conductor *conductor)
{
    bool had_programs = conductor->datapath.programs.skeleton;

    free(conductor->services.configured);
    free(conductor->sessions.inbox);
    free(conductor->sweep.departed.at);
    heap_free(&conductor->loop.timers);
    relays_close(&conductor->relays);
    datapath_close(&conductor->datapath);
    event_queue_close(&conductor->events);
    if (conductor->loop.base)
        event_base_free(conductor->loop.base);
    return had_programs && leave_kernel(conductor);
}
