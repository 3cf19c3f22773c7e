#include "daemon/release.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/systemd.h"
#include "control/events.h"
#include "core/conductor.h"
#include "core/dispatch.h"
#include "core/ticket.h"
#include "daemon/control_thread.h"
#include "daemon/main_loop.h"
#include "daemon/release_pipe.h"
#include "fleet/fleet.h"

#define REVIEW_US 50000
/* Not the daemon's, so that whoever looks for that by name finds it stopped. */
#define PROCESS_NAME "penstock-fleet"

struct release {
    struct control_thread *control;
    uint64_t deadline; /* NEVER until the connections are reset */
    bool busy;
};

static void cut(struct ticket *ticket, void *)
{
    if (ticket_is(ticket, IS_OPEN))
        ticket_cut(ticket, ENDING_KILLED);
}

static void reset_connections(struct release *release)
{
    struct conductor *conductor = release->control->conductor;

    loop_read_clock(&conductor->loop);
    log_line("fleet: resetting %u connections", conductor->services.places->count.open);
    tickets_walk(&conductor->tickets, (struct ticket_walk){.visit = cut});
    release->deadline =
        MIN(release->deadline, conductor->loop.now + RELEASE_RESET_SECONDS * 1000ULL);
}

static void on_request(evutil_socket_t fd, short, void *context)
{
    struct release *release = context;
    char request = 0;

    if (read(fd, &request, 1) == 1 && request == RELEASE_RESET)
        reset_connections(release);
    else if (request == RELEASE_YIELD)
        release->busy = false;
}

static void on_signal(evutil_socket_t fd, short, void *context)
{
    struct signalfd_siginfo signal;

    if (read(fd, &signal, sizeof(signal)) > 0)
        reset_connections(context);
}

static void log_events(struct conductor *conductor)
{
    struct event_record record;

    for (uint64_t dropped = 0; event_queue_take(&conductor->events, &record, &dropped);)
        if (record.for_the_log)
            event_log(&record);
}

static void on_review(evutil_socket_t fd, short what, void *context)
{
    struct release *release = context;
    struct conductor *conductor = release->control->conductor;

    (void)fd, (void)what;
    loop_read_clock(&conductor->loop);
    log_events(conductor);

    enum leaving leaving = fleet_leave(release->control->fleet);

    if (leaving == LEAVING_DONE) {
        log_line("fleet: this member has left");
        release->busy = false;
    } else if (conductor->loop.now >= release->deadline ||
               (release->deadline != NEVER && leaving == LEAVING_CUT_OFF)) {
        log_line("fleet: this member's shares stay with it until it returns or is forgotten: %s",
                 leaving == LEAVING_IN_USE ? "a backend has not let go" : "etcd is out of reach");
        release->busy = false;
    }
}

static void watch(struct control_thread *control, struct main_loop *loop, int requests)
{
    struct release release = {.control = control, .deadline = NEVER, .busy = true};
    struct event_base *base = control->conductor->loop.base;
    /* In the epoll set that it has inherited, the parent's signalfd would never wake the child. */
    AUTO_CLOSE int signals = signals_open(SIGTERM, SIGTERM);
    struct event *events[] = {
        must_exist(event_new(base, -1, EV_PERSIST, on_review, &release)),
        must_exist(event_new(base, requests, EV_READ | EV_PERSIST, on_request, &release)),
        must_exist(event_new(base, signals, EV_READ | EV_PERSIST, on_signal, &release)),
    };

    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        event_add(events[i], i ? NULL : &(struct timeval){0, REVIEW_US});
    main_loop_run_while(loop, &release.busy);
    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        event_free(events[i]);
    log_events(control->conductor);
}

/* The child shares the instance's lock, so there is no moment at which it is free. */
static int go_to_background(struct control_thread *control)
{
    log_events(control->conductor);
    control_close(control->servers, false);
    control->servers = NULL;
    instance_remove_file(control->conductor->instance, "next");
    relays_stop_threads(&control->conductor->relays);
    fleet_disconnect(control->fleet);
    systemd_flush();
    log_writer_flush();

    pid_t child = fork();

    if (child < 0)
        return -errno;
    if (child) {
        log_line("fleet: process %d stays until this member's slots are free and back in etcd",
                 child);
        log_writer_flush();
        _exit(EXIT_SUCCESS);
    }
    setsid();
    prctl(PR_SET_NAME, PROCESS_NAME);
    return log_writer_restart();
}

void release_shares(struct control_thread *control, struct main_loop *loop)
{
    struct conductor *conductor = control->conductor;

    if (!control->fleet || fleet_leave(control->fleet) == LEAVING_DONE)
        return;

    /* It stays open to the end, so that the FIFO has a reader for as long as the lock is held. */
    int requests = release_pipe_open(conductor->instance);
    int error = requests < 0 ? requests : go_to_background(control);
    AUTO_FREE char *fault = error ? must_format("%s", strerror(-error))
                                  : fleet_reconnect(control->fleet, conductor->loop.base);

    if (fault)
        log_line("fleet: this member's shares stay with it: %s", fault);
    else
        watch(control, loop, requests);
}
