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
#define HELLO_PATIENCE_SECONDS 60
#define ACCEPT_PAUSE_US 100000

struct yield {
    int socket;
    struct handover_sockets sockets;
};

/* Returns whether it has emptied the queue. */
static bool publish_some(struct remote *remote)
{
    struct event_record record;
    uint64_t dropped = 0;
    int count = 0;

    for (; count < EVENTS_PER_TURN &&
           event_queue_take(&remote->conductor->event_queue, &record, &dropped);
         count++)
        front_publish(remote->front, &record);
    if (dropped)
        front_publish_gap(remote->front, dropped);
    return count < EVENTS_PER_TURN;
}

static void on_events(evutil_socket_t fd, short, void *context)
{
    struct remote *remote = context;
    eventfd_t rings;

    eventfd_read(fd, &rings);
    if (!publish_some(remote))
        eventfd_write(fd, 1);
    if (remote->leaving)
        event_base_loopbreak(remote->base);
}

static void on_signal(evutil_socket_t fd, short, void *context)
{
    struct remote *remote = context;
    struct signalfd_siginfo signal;

    if (read(fd, &signal, sizeof(signal)) < 0)
        return;
    if (signal.ssi_signo == SIGHUP)
        front_reload(remote->front);
    else
        successor_start(remote->program, remote->argv);
}

static char *yield_job(struct conductor *conductor, void *argument)
{
    const struct yield *yield = argument;

    return must_format("%s", strerror(-takeover_yield(conductor, yield->socket, yield->sockets)));
}

static void on_hello(evutil_socket_t fd, short, void *context)
{
    struct remote *remote = context;
    struct front_sockets front = front_sockets(remote->front);
    struct yield yield = {
        fd, {instance_lock_descriptor(), front.control, front.http, remote->takeover}};
    const char *objection = takeover_check_hello(fd);

    while (!publish_some(remote))
        continue;

    AUTO_FREE char *fault = objection ? NULL : mailbox_call(&remote->mailbox, yield_job, &yield);

    close(fd);
    announce(&remote->conductor->event_queue, "takeover", "",
             "the takeover failed, and this daemon carries on: %s", fault ? fault : objection);
}

static void on_successor(evutil_socket_t fd, short, void *context)
{
    struct remote *remote = context;
    const struct timeval patience = {HELLO_PATIENCE_SECONDS, 0};
    int socket = takeover_accept(fd);

    if (socket >= 0 && event_base_once(remote->base, socket, EV_READ, on_hello, remote, &patience))
        close(socket);
    /* Out of descriptors, the socket stays readable. */
    if (socket < 0 && socket != -EAGAIN) {
        event_del(remote->events[REMOTE_SUCCESSOR]);
        event_add(remote->events[REMOTE_ACCEPT_AGAIN], &(struct timeval){0, ACCEPT_PAUSE_US});
    }
}

static void on_accept_again(evutil_socket_t fd, short what, void *context)
{
    struct remote *remote = context;

    (void)fd, (void)what;
    event_add(remote->events[REMOTE_SUCCESSOR], NULL);
}

void remote_init(struct remote *remote, struct conductor *conductor,
                 const struct command_line *command_line, char **argv, int signals)
{
    *remote = (struct remote){.conductor = conductor,
                              .config = command_line->config,
                              .path = command_line->path,
                              .program = realpath("/proc/self/exe", NULL),
                              .argv = argv,
                              .signals = signals,
                              .takeover = -1};
    journal_init(&remote->journal, conductor->instance);
}

static int add_events(struct remote *remote)
{
    const short readable = EV_READ | EV_PERSIST;
    struct event_base *base = remote->base;

    remote->events[REMOTE_EVENTS] =
        event_new(base, remote->conductor->event_queue.bell, readable, on_events, remote);
    remote->events[REMOTE_SIGNALS] = event_new(base, remote->signals, readable, on_signal, remote);
    remote->events[REMOTE_SUCCESSOR] =
        event_new(base, remote->takeover, readable, on_successor, remote);
    remote->events[REMOTE_ACCEPT_AGAIN] = evtimer_new(base, on_accept_again, remote);
    for (int i = 0; i < REMOTE_EVENT_COUNT; i++)
        if (!remote->events[i] || event_add(remote->events[i], NULL))
            return -ENOMEM;
    return 0;
}

static void *run(void *context)
{
    struct remote *remote = context;

    pthread_setname_np(pthread_self(), "control");
    TEMP_FAILURE_RETRY(sem_wait(&remote->may_run));
    if (remote->leaving)
        return NULL;
    remote_prepare_views(remote);
    log_line("ready");
    systemd_notify("READY=1\nSTATUS=%s", remote->config_error ?: "");
    event_base_dispatch(remote->base);
    return NULL;
}

int remote_open(struct remote *remote, struct handover_sockets inherited)
{
    int error = mailbox_open(&remote->mailbox, remote->conductor);

    remote->takeover =
        inherited.takeover >= 0 ? inherited.takeover : takeover_listen(remote->conductor->instance);
    remote->base = event_base_new();
    if (!error)
        error = remote->takeover < 0 ? remote->takeover
                : remote->base       ? add_events(remote)
                                     : -ENOMEM;
    if (error)
        return log_failure(error, "cannot start the control thread");
    remote->front =
        front_open(remote->base, remote, (struct front_sockets){inherited.control, inherited.http});
    if (!remote->front)
        return -EINVAL;
    sem_init(&remote->may_run, 0, 0);
    error = thread_start(&remote->thread, run, remote);
    remote->running = !error;
    return error ? log_failure(error, "cannot start the control thread") : 0;
}

void remote_start(struct remote *remote)
{
    sem_post(&remote->may_run);
}

void remote_stop(struct remote *remote)
{
    if (!remote->running)
        return;
    mailbox_shut(&remote->mailbox);
    remote->leaving = true;
    sem_post(&remote->may_run);
    eventfd_write(remote->conductor->event_queue.bell, 1);
    pthread_join(remote->thread, NULL);
    remote->running = false;
}

void remote_close(struct remote *remote)
{
    while (remote->front && !publish_some(remote))
        continue;
    if (remote->front)
        front_close(remote->front, false);
    for (int i = 0; i < REMOTE_EVENT_COUNT; i++)
        if (remote->events[i])
            event_free(remote->events[i]);
    if (remote->base)
        event_base_free(remote->base);
    if (remote->takeover >= 0)
        instance_remove_file(remote->conductor->instance, "next");
    close_indirect(&remote->takeover);
    mailbox_close(&remote->mailbox);
    journal_free(&remote->journal);
    config_free(remote->config);
    free(remote->program);
}
