#include "daemon/control_thread.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/systemd.h"
#include "base/thread.h"
#include "daemon/successor.h"
#include "daemon/takeover.h"

#define EVENTS_PER_TURN 512
#define HELLO_TIMEOUT_SECONDS 60
#define ACCEPT_PAUSE_US 100000

struct yield {
    int socket;
    struct handover_sockets sockets;
};

/* Returns whether it has emptied the queue. */
static bool publish_some(struct control_thread *control)
{
    struct event_record record;
    uint64_t dropped = 0;
    int count = 0;

    for (; count < EVENTS_PER_TURN &&
           event_queue_take(&control->conductor->events, &record, &dropped);
         count++)
        control_publish(control->servers, &record);
    if (dropped)
        control_publish_gap(control->servers, dropped);
    return count < EVENTS_PER_TURN;
}

static void on_events(evutil_socket_t fd, short, void *context)
{
    struct control_thread *control = context;
    eventfd_t count;

    eventfd_read(fd, &count);
    if (!publish_some(control))
        eventfd_write(fd, 1);
    if (control->leaving)
        event_base_loopbreak(control->base);
}

static void on_signal(evutil_socket_t fd, short, void *context)
{
    struct control_thread *control = context;
    struct signalfd_siginfo signal;

    if (read(fd, &signal, sizeof(signal)) < 0)
        return;
    if (signal.ssi_signo == SIGHUP)
        control_reload(control->servers);
    else
        successor_start(control->program, control->argv);
}

static char *yield_job(struct conductor *conductor, void *argument)
{
    const struct yield *yield = argument;

    return must_format("%s", strerror(-takeover_yield(conductor, yield->socket, yield->sockets)));
}

static void on_hello(evutil_socket_t fd, short, void *context)
{
    struct control_thread *control = context;
    struct control_sockets sockets = control_sockets(control->servers);
    struct yield yield = {
        fd, {instance_lock_descriptor(), sockets.control, sockets.http, control->takeover}};
    const char *objection = takeover_check_hello(fd);

    while (!publish_some(control))
        continue;
    overrides_compact(&control->overrides);

    AUTO_FREE char *fault = objection ? NULL : mailbox_call(&control->mailbox, yield_job, &yield);

    close(fd);
    announce(&control->conductor->events, "takeover", "",
             "the takeover failed, and this daemon carries on: %s", fault ?: objection);
}

static void on_successor(evutil_socket_t fd, short, void *context)
{
    struct control_thread *control = context;
    const struct timeval timeout = {HELLO_TIMEOUT_SECONDS, 0};
    int socket = accept4(fd, NULL, NULL, SOCK_CLOEXEC);

    if (socket >= 0 && event_base_once(control->base, socket, EV_READ, on_hello, control, &timeout))
        close(socket);
    /* Out of descriptors, the socket stays readable. */
    if (socket < 0 && errno != EAGAIN) {
        event_del(control->events[WATCH_SUCCESSOR]);
        event_add(control->events[WATCH_ACCEPT_AGAIN], &(struct timeval){0, ACCEPT_PAUSE_US});
    }
}

static void on_accept_again(evutil_socket_t, short, void *context)
{
    struct control_thread *control = context;

    event_add(control->events[WATCH_SUCCESSOR], NULL);
}

void control_thread_init(struct control_thread *control, struct conductor *conductor,
                         const struct command_line *command_line, char **argv, int signals)
{
    *control = (struct control_thread){.conductor = conductor,
                                       .config = command_line->config,
                                       .ops = {.context = control,
                                               .instance = conductor->instance,
                                               .config_path = command_line->path},
                                       .program = realpath("/proc/self/exe", NULL),
                                       .argv = argv,
                                       .signals = signals,
                                       .takeover = -1};
    changes_fill_ops(&control->ops);
    queries_fill_ops(&control->ops);
    fleet_commands_fill_ops(&control->ops);
    overrides_init(&control->overrides, conductor->instance);
}

static int add_events(struct control_thread *control)
{
    const short readable = EV_READ | EV_PERSIST;
    struct event_base *base = control->base;

    control->events[WATCH_EVENTS] =
        event_new(base, control->conductor->events.wakeup, readable, on_events, control);
    control->events[WATCH_SIGNALS] =
        event_new(base, control->signals, readable, on_signal, control);
    control->events[WATCH_SUCCESSOR] =
        event_new(base, control->takeover, readable, on_successor, control);
    control->events[WATCH_ACCEPT_AGAIN] = evtimer_new(base, on_accept_again, control);
    for (int i = 0; i < WATCH_COUNT; i++)
        if (!control->events[i] || event_add(control->events[i], NULL))
            return -ENOMEM;
    return 0;
}

static void *run(void *context)
{
    struct control_thread *control = context;

    pthread_setname_np(pthread_self(), "control");
    TEMP_FAILURE_RETRY(sem_wait(&control->may_run));
    if (control->leaving)
        return NULL;
    queries_prepare_views(control);
    log_line("ready");
    systemd_notify("READY=1\nSTATUS=%s", control->config_error ?: "");
    event_base_dispatch(control->base);
    return NULL;
}

int control_thread_open(struct control_thread *control, struct handover_sockets inherited)
{
    int error = mailbox_open(&control->mailbox, control->conductor);

    control->takeover = inherited.takeover >= 0 ? inherited.takeover
                                                : takeover_listen(control->conductor->instance);
    control->base = event_base_new();
    if (!error)
        error = control->takeover < 0 ? control->takeover
                : control->base       ? add_events(control)
                                      : -ENOMEM;
    if (error)
        return log_failure(error, "cannot start the control thread");
    control->servers = control_open(control->base, &control->ops,
                                    (struct control_sockets){inherited.control, inherited.http});
    if (!control->servers)
        return -EINVAL;
    sem_init(&control->may_run, 0, 0);
    error = thread_start(&control->thread, run, control);
    control->running = !error;
    return error ? log_failure(error, "cannot start the control thread") : 0;
}

void control_thread_start(struct control_thread *control)
{
    sem_post(&control->may_run);
}

void control_thread_stop(struct control_thread *control)
{
    if (!control->running)
        return;
    mailbox_shut(&control->mailbox);
    control->leaving = true;
    sem_post(&control->may_run);
    eventfd_write(control->conductor->events.wakeup, 1);
    pthread_join(control->thread, NULL);
    control->running = false;
}

void control_thread_close(struct control_thread *control)
{
    while (control->servers && !publish_some(control))
        continue;
    if (control->servers)
        control_close(control->servers, false);
    for (int i = 0; i < WATCH_COUNT; i++)
        if (control->events[i])
            event_free(control->events[i]);
    if (control->base)
        event_base_free(control->base);
    if (control->takeover >= 0)
        instance_remove_file(control->conductor->instance, "next");
    close_indirect(&control->takeover);
    mailbox_close(&control->mailbox);
    overrides_free(&control->overrides);
    config_free(control->config);
    free(control->program);
}
