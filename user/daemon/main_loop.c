#include "daemon/main_loop.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/systemd.h"
#include "core/confirm.h"
#include "core/dispatch.h"
#include "daemon/perch.h"

#define TICK_MS 1000

#define NAP_US 100

/* A longer gap between events leaves time to sleep and be woken. */
#define GAP_US 50

/* What the choice of mode needs to know of the present window. */
struct waiting {
    uint64_t window_start_us;
    uint64_t cpu_at_start_us;
    uint64_t events_at_start;
    uint64_t events_seen;
    uint64_t gap_start_us;
    uint64_t gap_us;
    bool relayed; /* in the turn that has just ended */
};

static void review_mode(struct conductor *conductor, struct waiting *waiting)
{
    const struct config *config = conductor->services.config;
    uint64_t now = clock_microseconds(CLOCK_MONOTONIC);
    uint64_t cpu = clock_microseconds(CLOCK_THREAD_CPUTIME_ID);

    wait_mode_review(&conductor->wait_mode, config->mode, config->mode_thresholds,
                     (struct wait_window){now - waiting->window_start_us,
                                          conductor->loop.events - waiting->events_at_start,
                                          cpu - waiting->cpu_at_start_us, waiting->gap_us},
                     conductor->loop.now);
    waiting->window_start_us = waiting->gap_start_us = now;
    waiting->cpu_at_start_us = cpu;
    waiting->events_at_start = conductor->loop.events;
    waiting->gap_us = 0;
}

static bool review_is_due(const struct conductor *conductor, const struct waiting *waiting)
{
    enum mode pinned = conductor->services.config->mode;

    return pinned == MODE_AUTO
               ? conductor->loop.now >= waiting->window_start_us / 1000 + WAIT_WINDOW_MS
               : pinned != conductor->wait_mode.mode;
}

static void note_poll(struct waiting *waiting, bool found)
{
    uint64_t now = clock_microseconds(CLOCK_MONOTONIC);
    uint64_t gap = now - waiting->gap_start_us;

    if (!found && gap > GAP_US)
        waiting->gap_us += gap;
    if (found || gap > GAP_US)
        waiting->gap_start_us = now;
}

/* May nap, as the mode says. Returns whether the thread should then sleep until an event comes. */
static bool wait_between_turns(struct conductor *conductor, struct waiting *waiting)
{
    bool found = conductor->loop.events != waiting->events_seen;
    /* A nap would leave a slot idle, or hold up bytes that are on their way. */
    bool pressed =
        conductor->services.with_waiters || waiting->relayed || conductor->sessions.behind;

    waiting->events_seen = conductor->loop.events;
    waiting->relayed = false;
    if (review_is_due(conductor, waiting))
        review_mode(conductor, waiting);
    if (conductor->wait_mode.mode == MODE_POLL) {
        note_poll(waiting, found);
        return false;
    }
    if (timers_next(&conductor->loop) <= conductor->loop.now)
        return false;
    if (conductor->wait_mode.mode != MODE_BATCH || !found || pressed)
        return true;
    nanosleep(&(struct timespec){.tv_nsec = NAP_US * 1000L}, NULL);
    return false;
}

enum main_watch {
    WATCH_ALARM,
    WATCH_REPORTS,
    WATCH_RELAYS,
    WATCH_STOP,
    MAIN_WATCHES,
};

struct main_loop {
    struct conductor *conductor;
    struct mailbox *mailbox;
    struct event *watches[MAIN_WATCHES];
    struct waiting waiting;
    struct perch perch;
    struct timer tick;
    uint64_t alarm_at;
    uint64_t stop_deadline;
    const bool *busy; /* if set, it alone decides when the loop ends */
};

int signals_open(int first, int second)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, first);
    sigaddset(&signals, second);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void on_tick(struct timer *timer)
{
    struct main_loop *loop = CONTAINER_OF(timer, struct main_loop, tick);
    struct conductor *conductor = loop->conductor;

    if (!loop->mailbox->begun)
        services_reap(&conductor->services, false);
    conductor_tick(conductor);
    timer_set(&conductor->loop, timer, conductor->loop.now + TICK_MS);
}

static void on_stop_signal(evutil_socket_t fd, short, void *context)
{
    struct main_loop *loop = context;
    struct conductor *conductor = loop->conductor;
    struct services *services = &conductor->services;
    struct signalfd_siginfo signal;

    if (loop->mailbox->begun || read(fd, &signal, sizeof(signal)) < 0)
        return;
    systemd_notify("STOPPING=1");
    loop->stop_deadline = clock_now() + (services->stopping ? 0 : services->config->stop_timeout);
    conductor_stop(conductor);
    if (conductor->relays.count && loop->stop_deadline > conductor->loop.now)
        announce(&conductor->events, "stop", "",
                 "stopping: %u relayed connections have StopTimeout to finish",
                 conductor->relays.count);
}

static void on_report(void *context, const struct report *report)
{
    struct main_loop *loop = context;
    struct services *services = &loop->conductor->services;

    if (report->kind == REPORT_ARRIVAL)
        perch_note_arrival(&loop->perch, &report->arrival,
                           !services->with_waiters &&
                               loop->conductor->wait_mode.mode == MODE_SLEEP &&
                               services->config->mode == MODE_AUTO);
    dispatch_report(services, report);
}

static void on_relays_ready(evutil_socket_t, short, void *context)
{
    struct main_loop *loop = context;

    loop_read_clock(&loop->conductor->loop);
    datapath_wake_for(&loop->conductor->datapath, WAKE_NEVER);
    perch_leave(&loop->perch);
    loop->waiting.relayed = true;
    relays_run(&loop->conductor->relays);
}

/* Timers and reports only have to end the wait, since every turn handles both. */
static void on_wake_up(evutil_socket_t, short what, void *context)
{
    struct main_loop *loop = context;

    if (what & EV_TIMEOUT)
        loop->alarm_at = NEVER;
}

static int add_watches(struct main_loop *loop, int stop_signals)
{
    struct conductor *conductor = loop->conductor;
    struct event_base *base = conductor->loop.base;
    const short readable = EV_READ | EV_PERSIST;
    int reports = conductor->datapath.programs.map.reports;

    loop->watches[WATCH_ALARM] = evtimer_new(base, on_wake_up, loop);
    loop->watches[WATCH_REPORTS] =
        event_new(base, reports, reports < 0 ? 0 : readable, on_wake_up, loop);
    loop->watches[WATCH_RELAYS] =
        event_new(base, conductor->relays.epoll_fd, readable, on_relays_ready, loop);
    loop->watches[WATCH_STOP] = event_new(base, stop_signals, readable, on_stop_signal, loop);
    for (int i = 0; i < MAIN_WATCHES; i++)
        if (!loop->watches[i] || event_add(loop->watches[i], NULL))
            return -ENOMEM;
    return perch_open(&loop->perch, &conductor->loop, &conductor->datapath.programs);
}

/* An alarm that is early costs one idle turn, which is cheaper than moving it for every ticket. */
static void set_alarm(struct main_loop *loop, uint64_t when)
{
    uint64_t delay = when - MIN(when, loop->conductor->loop.now);
    struct timeval after = {(time_t)(delay / 1000), (suseconds_t)(delay % 1000 * 1000)};

    if (when >= loop->alarm_at)
        return;
    loop->alarm_at = when;
    evtimer_add(loop->watches[WATCH_ALARM], &after);
}

static bool is_over(const struct main_loop *loop)
{
    const struct conductor *conductor = loop->conductor;

    if (loop->busy)
        return !*loop->busy;
    return conductor->services.stopping && !loop->mailbox->begun &&
           (conductor->loop.now >= loop->stop_deadline ||
            (!conductor->relays.count && !confirm_delays_stop(&conductor->tickets)));
}

/* False if a report came meanwhile, so that there is work to do first. */
static bool prepare_to_sleep(struct main_loop *loop)
{
    struct conductor *conductor = loop->conductor;

    perch_prepare_to_sleep(&loop->perch);
    datapath_wake_for(&conductor->datapath,
                      conductor->services.with_waiters ? WAKE_ALWAYS : WAKE_URGENT);
    if (datapath_drain(&conductor->datapath))
        return false;
    loop->perch.had_arrival = false;
    set_alarm(loop, MIN(timers_next(&conductor->loop), loop->stop_deadline));
    return true;
}

void main_loop_run(struct main_loop *loop)
{
    struct conductor *conductor = loop->conductor;

    loop->alarm_at = loop->stop_deadline = NEVER;
    timer_set(&conductor->loop, &loop->tick, conductor->loop.now + TICK_MS);
    for (bool done = conductor_turn(conductor); !is_over(loop); done = conductor_turn(conductor)) {
        bool idle = !loop->mailbox->running && wait_between_turns(conductor, &loop->waiting) &&
                    done && prepare_to_sleep(loop);

        event_base_loop(conductor->loop.base, idle ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
        if (loop->mailbox->running) {
            perch_leave(&loop->perch);
            mailbox_step(loop->mailbox);
        }
    }
    timer_set(&conductor->loop, &loop->tick, NEVER);
    perch_leave(&loop->perch);
    for (size_t i = 0; i < conductor->services.config->service_count; i++)
        service_log_refusals(conductor->services.configured[i]);
}

void main_loop_run_while(struct main_loop *loop, const bool *busy)
{
    event_del(loop->watches[WATCH_STOP]);
    loop->busy = busy;
    main_loop_run(loop);
    loop->busy = NULL;
}

struct main_loop *main_loop_open(struct conductor *conductor, struct mailbox *mailbox,
                                 int stop_signals)
{
    struct main_loop *loop = must_calloc(1, sizeof(*loop));

    *loop = (struct main_loop){.conductor = conductor, .mailbox = mailbox, .tick.fire = on_tick};
    conductor->datapath.on_report = on_report;
    conductor->datapath.context = loop;

    int error = add_watches(loop, stop_signals);

    if (!error)
        return loop;
    log_failure(error, "cannot start the event loop");
    main_loop_close(loop);
    return NULL;
}

void main_loop_close(struct main_loop *loop)
{
    if (!loop)
        return;
    for (int i = 0; i < MAIN_WATCHES; i++)
        if (loop->watches[i])
            event_free(loop->watches[i]);
    perch_close(&loop->perch);
    loop->conductor->datapath.on_report = NULL;
    free(loop);
}
