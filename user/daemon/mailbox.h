/* Lets the control thread run a job on the main thread, and wait for it. */
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "core/conductor.h"

/* What a job may spend before the loop gets a turn. */
#define STEP_BUDGET (&(struct budget){4000})

extern char job_unfinished[];

/*
 * Returns NULL, a message for the caller to free, or `job_unfinished` to be called again after the
 * next turn. Until it has finished, no service is freed and a stop waits.
 */
typedef char *mailbox_job(struct conductor *conductor, void *argument);

struct mailbox {
    struct conductor *conductor;
    struct event *event;
    int wakeup;           /* an eventfd */
    bool running;         /* the main thread has a job to begin or to resume */
    mailbox_job *begun;   /* and unfinished */
    pthread_mutex_t lock; /* covers all that follows */
    pthread_cond_t changed;
    mailbox_job *job; /* NULL once the scheduler has picked it up */
    void *argument;
    char *result;
    bool done;
    bool closed;
};

int mailbox_open(struct mailbox *mailbox, struct conductor *conductor);
/* Takes one step, while `running`. */
void mailbox_step(struct mailbox *mailbox);
/* From now on every call fails. */
void mailbox_shut(struct mailbox *mailbox);
void mailbox_close(struct mailbox *mailbox);

/* A job that a stalled scheduler has not begun in time is withdrawn. */
char *mailbox_call(struct mailbox *mailbox, mailbox_job *job, void *argument);
