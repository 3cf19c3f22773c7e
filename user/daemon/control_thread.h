/* The control thread: it serves control/, the operator's signals, and a successor's takeover. */
#pragma once

#include <semaphore.h>

#include "config/command_line.h"
#include "control/control.h"
#include "daemon/handover.h"
#include "daemon/mailbox.h"
#include "daemon/overrides.h"

enum control_watch {
    WATCH_EVENTS,
    WATCH_SIGNALS,
    WATCH_SUCCESSOR,
    WATCH_ACCEPT_AGAIN,
    WATCH_COUNT,
};

struct control_thread {
    struct control_ops ops; /* its context is this struct */
    struct conductor *conductor;
    struct config *config;
    struct overrides overrides;
    struct mailbox mailbox;
    struct fleet *fleet;      /* NULL without `Fleet` */
    const char *config_error; /* why the last good configuration stands in for it, or NULL */
    char *program;            /* the path that this process was started from */
    char **argv;

    struct event_base *base;
    struct event *events[WATCH_COUNT];
    struct control *servers;
    int signals;
    int takeover;
    pthread_t thread;
    sem_t may_run;
    bool running;
    atomic_bool leaving;
};

/* `signals` is a signalfd for SIGHUP and SIGUSR2. */
void control_thread_init(struct control_thread *control, struct conductor *conductor,
                         const struct command_line *command_line, char **argv, int signals);
/* Does all that can fail, and logs a failure. Nobody is answered before control_thread_start(). */
int control_thread_open(struct control_thread *control, struct handover_sockets inherited);
void control_thread_start(struct control_thread *control);
void control_thread_stop(struct control_thread *control);
/* Logs the last events, and frees the configuration. */
void control_thread_close(struct control_thread *control);

/* In changes.c, queries.c and fleet_commands.c. */
void changes_fill_ops(struct control_ops *ops);
void queries_fill_ops(struct control_ops *ops);
/* Call it after a start and after a reload. */
void queries_prepare_views(struct control_thread *control);
void fleet_commands_fill_ops(struct control_ops *ops);
/* Sets `control->fleet` if the configuration has `Fleet`. Returns NULL, or a message to free. */
char *fleet_commands_open(struct control_thread *control, bool takes_over);
