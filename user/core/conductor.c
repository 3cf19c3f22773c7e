#include "core/conductor.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/systemd.h"
#include "core/admission.h"
#include "core/confirm.h"
#include "core/kernel_lane.h"
#include "core/listeners.h"
#include "core/reports.h"
#include "core/reserves.h"
#include "core/rest.h"
#include "core/service.h"
#include "core/sweep.h"
#include "core/ticket.h"
#include "core/udp_session.h"

#define TICK_MS 1000
#define TIMERS_PER_TURN 1024
#define BREATH_US 4000
#define LOG_LINES_PER_TICK 20

enum loop_event {
    EVENT_ALARM,
    EVENT_REPORTS,
    EVENT_RELAYS,
    EVENT_STOP,
    EVENT_COUNT,
};

struct main_loop {
    struct conductor *conductor;
    struct event *events[EVENT_COUNT];
    struct rest rest;
    struct timer tick;
    uint64_t alarm_at;
    uint64_t stop_deadline;
    const bool *busy; /* if set, it alone decides when the loop ends */
    size_t next_to_log;
};

void conductor_wake(struct conductor *conductor)
{
    conductor->loop.now = clock_now();
    reports_note_awake(conductor);
}

/* A relay has its second descriptor set aside, so that a waiter can always be served. */
bool conductor_has_descriptors(const struct conductor *conductor, unsigned count)
{
    return count + conductor->relays.count * 2 + HASH_COUNT(conductor->listeners) +
               conductor->probes + conductor->sessions.sockets <=
           conductor->descriptors;
}

static void serve_and_send(struct conductor *conductor)
{
    admission_settle(conductor);
    /* First, or it could remove the entry of a connection that the packets below lead to. */
    conntrack_flush(&conductor->conntrack);
    injector_flush(&conductor->injector);
    event_queue_flush(&conductor->event_queue);
}

void conductor_catch_up(struct conductor *conductor)
{
    reports_drain(conductor);
    serve_and_send(conductor);
}

static void on_tick(struct timer *timer)
{
    struct main_loop *loop = CONTAINER_OF(timer, struct main_loop, tick);
    struct conductor *conductor = loop->conductor;
    size_t count = conductor->config->service_count;
    unsigned lines = 0;

    for (size_t i = 0; i < count && lines < LOG_LINES_PER_TICK; i++)
        lines += service_log_refusals(conductor->services[loop->next_to_log++ % count]);
    if (!conductor->errand.loop)
        services_reap(conductor, false);
    reserves_mend(conductor);
    pools_shrink(&conductor->tickets);
    conductor->last_tick = conductor->loop.now;
    if (conductor->ebpf)
        port_supply_refresh(&conductor->ports);
    timer_set(&conductor->loop, timer, conductor->loop.now + TICK_MS);
}

static void turn_away_waiters(struct service *service)
{
    struct opening *opening;
    struct opening *next;

    DL_FOREACH_SAFE(service->openings, opening, next) {
        struct ticket *ticket = opening->ticket;

        if (ticket->phase == PHASE_CONNECTING)
            kernel_lane_recall(ticket);
        if (ticket->phase <= PHASE_WAITING)
            admission_turn_away(ticket, ENDING_STOPPED);
    }
}

static void on_stop_signal(evutil_socket_t fd, short, void *context)
{
    struct main_loop *loop = context;
    struct conductor *conductor = loop->conductor;
    struct signalfd_siginfo signal;

    if (conductor->errand.loop || read(fd, &signal, sizeof(signal)) < 0)
        return;
    systemd_notify("STOPPING=1");
    conductor_wake(conductor);
    loop->stop_deadline =
        conductor->loop.now + (conductor->stopping ? 0 : conductor->config->stop_timeout);
    conductor->stopping = true;
    listeners_close(conductor);
    reports_drain(conductor);
    sessions_stop(conductor);
    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        if (conductor->service_at[index])
            turn_away_waiters(conductor->service_at[index]);
    if (conductor->relays.count && loop->stop_deadline > conductor->loop.now)
        announce(&conductor->event_queue, "stop", "",
                 "stopping: %u relayed connections have StopTimeout to finish",
                 conductor->relays.count);
}

static void on_relays_ready(evutil_socket_t fd, short what, void *context)
{
    struct main_loop *loop = context;

    (void)fd, (void)what;
    conductor_wake(loop->conductor);
    perch_leave(loop->conductor);
    loop->rest.relayed = true;
    relays_run(&loop->conductor->relays);
}

/* The work of these two is done at every turn of the loop. */
static void on_nudge(evutil_socket_t, short what, void *context)
{
    struct main_loop *loop = context;

    if (what & EV_TIMEOUT)
        loop->alarm_at = NEVER;
}

static int add_events(struct main_loop *loop, int stop_signals)
{
    struct conductor *conductor = loop->conductor;
    struct event_base *base = conductor->loop.base;
    const short readable = EV_READ | EV_PERSIST;

    loop->events[EVENT_ALARM] = evtimer_new(base, on_nudge, loop);
    loop->events[EVENT_REPORTS] =
        event_new(base, conductor->ebpf ? conductor->programs.map.reports : -1,
                  conductor->ebpf ? readable : 0, on_nudge, loop);
    loop->events[EVENT_RELAYS] =
        event_new(base, conductor->relays.epoll_fd, readable, on_relays_ready, loop);
    loop->events[EVENT_STOP] = event_new(base, stop_signals, readable, on_stop_signal, loop);
    for (int i = 0; i < EVENT_COUNT; i++)
        if (!loop->events[i] || event_add(loop->events[i], NULL))
            return log_failure(-ENOMEM, "cannot start the event loop");
    return 0;
}

/* An alarm that is early costs one idle turn, which is cheaper than moving it for every ticket. */
static void set_alarm(struct main_loop *loop, uint64_t when)
{
    uint64_t delay = when > loop->conductor->loop.now ? when - loop->conductor->loop.now : 0;
    struct timeval after = {(time_t)(delay / 1000), (suseconds_t)(delay % 1000 * 1000)};

    if (when >= loop->alarm_at)
        return;
    loop->alarm_at = when;
    evtimer_add(loop->events[EVENT_ALARM], &after);
}

static bool is_over(const struct main_loop *loop)
{
    const struct conductor *conductor = loop->conductor;

    if (loop->busy)
        return !*loop->busy;
    return conductor->stopping && (conductor->loop.now >= loop->stop_deadline ||
                                   (!conductor->relays.count && !confirm_delays_stop(conductor)));
}

/* Returns whether it has left no work for the next one. */
static bool turn(struct main_loop *loop)
{
    struct conductor *conductor = loop->conductor;

    conductor_wake(conductor);
    reports_drain(conductor);
    admission_settle(conductor);
    timers_run(&conductor->loop, TIMERS_PER_TURN);

    bool reaped = tickets_reap(conductor);

    serve_and_send(conductor);
    sweep_if_reports_lost(conductor);
    return reaped;
}

void conductor_breathe(struct conductor *conductor, size_t cost_us)
{
    struct errand *errand = &conductor->errand;

    if (!errand->loop || (errand->spent_us += cost_us) < BREATH_US)
        return;
    errand->spent_us = 0;
    event_base_loop(conductor->loop.base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    turn(errand->loop);
}

static void run_errand(struct main_loop *loop)
{
    struct errand *errand = &loop->conductor->errand;

    if (!errand->run)
        return;
    perch_leave(loop->conductor);
    errand->loop = loop;
    errand->run(errand->context);
    *errand = (struct errand){};
}

void conductor_serve(struct main_loop *loop)
{
    struct conductor *conductor = loop->conductor;

    loop->alarm_at = loop->stop_deadline = NEVER;
    loop->tick.fire = on_tick;
    timer_set(&conductor->loop, &loop->tick, conductor->loop.now + TICK_MS);
    for (bool done = turn(loop); !is_over(loop); done = turn(loop)) {
        bool idle = rest_between_turns(conductor, &loop->rest) && done &&
                    reports_prepare_to_sleep(conductor);

        if (idle)
            set_alarm(loop, MIN(timers_next(&conductor->loop), loop->stop_deadline));
        event_base_loop(conductor->loop.base, idle ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
        run_errand(loop);
    }
    timer_set(&conductor->loop, &loop->tick, NEVER);
    perch_leave(conductor);
    for (size_t i = 0; i < conductor->config->service_count; i++)
        service_log_refusals(conductor->services[i]);
}

void conductor_serve_while(struct main_loop *loop, const bool *busy)
{
    event_del(loop->events[EVENT_STOP]);
    loop->busy = busy;
    conductor_serve(loop);
    loop->busy = NULL;
}

struct main_loop *conductor_open_loop(struct conductor *conductor, int stop_signals)
{
    struct main_loop *loop = must_calloc(1, sizeof(*loop));

    loop->conductor = conductor;
    if (add_events(loop, stop_signals) == 0)
        return loop;
    conductor_close_loop(loop);
    return NULL;
}

void conductor_close_loop(struct main_loop *loop)
{
    for (int i = 0; loop && i < EVENT_COUNT; i++)
        if (loop->events[i])
            event_free(loop->events[i]);
    free(loop);
}
