/* The control thread: the front, the operator's signals, and the door for a successor. */
#pragma once

#include <semaphore.h>

#include "config/command_line.h"
#include "control/front.h"
#include "daemon/handover.h"
#include "daemon/mailbox.h"
#include "daemon/overrides.h"

enum remote_event {
    REMOTE_EVENTS,
    REMOTE_SIGNALS,
    REMOTE_SUCCESSOR,
    REMOTE_ACCEPT_AGAIN,
    REMOTE_EVENT_COUNT,
};

struct remote {
    struct conductor *conductor;
    struct config *config;
    struct journal journal;
    struct mailbox mailbox;
    const char *path;         /* of the configuration; NULL for the one-line form */
    const char *config_error; /* why the last good configuration stands in for it, or NULL */
    char *program;            /* the path that this process was started from */
    char **argv;

    struct event_base *base;
    struct event *events[REMOTE_EVENT_COUNT];
    struct front *front;
    int signals;
    int takeover;
    pthread_t thread;
    sem_t may_run;
    bool running;
    atomic_bool leaving;
};

/* `signals` is a signalfd for SIGHUP and SIGUSR2. */
void remote_init(struct remote *remote, struct conductor *conductor,
                 const struct command_line *command_line, char **argv, int signals);
/* Does all that can fail, and logs a failure. Nobody is answered before remote_start(). */
int remote_open(struct remote *remote, struct handover_sockets inherited);
void remote_start(struct remote *remote);
/* Follows a start and a reload. */
void remote_prepare_views(struct remote *remote);
void remote_stop(struct remote *remote);
/* Logs the last happenings, and frees the configuration. */
void remote_close(struct remote *remote);
