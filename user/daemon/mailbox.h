/* Lets the control thread run a job on the scheduler's thread, and wait for it. */
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "core/model.h"

/* Returns NULL, or a message for the caller to free. */
typedef char *mailbox_job(struct conductor *conductor, void *argument);

struct mailbox {
    struct conductor *conductor;
    struct event *event;
    int bell; /* an eventfd */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    mailbox_job *job; /* NULL once the scheduler has picked it up */
    void *argument;
    char *result;
    bool done;
    bool closed;
};

int mailbox_open(struct mailbox *mailbox, struct conductor *conductor);
/* From now on every call fails. */
void mailbox_shut(struct mailbox *mailbox);
void mailbox_close(struct mailbox *mailbox);

/* A job that a stalled scheduler has not begun in time is withdrawn. */
char *mailbox_call(struct mailbox *mailbox, mailbox_job *job, void *argument);
