#include "daemon/mailbox.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "base/memory.h"
#include "core/conductor.h"

#define PATIENCE_SECONDS 5

static void run_job(void *context)
{
    struct mailbox *mailbox = context;

    pthread_mutex_lock(&mailbox->lock);

    mailbox_job *job = mailbox->job;

    mailbox->job = NULL;
    pthread_mutex_unlock(&mailbox->lock);
    if (!job)
        return;
    /* The job sees all that happened before it was asked for, and the caller all that it did. */
    conductor_wake(mailbox->conductor);
    conductor_catch_up(mailbox->conductor);

    char *result = job(mailbox->conductor, mailbox->argument);

    conductor_catch_up(mailbox->conductor);
    pthread_mutex_lock(&mailbox->lock);
    mailbox->result = result;
    mailbox->done = true;
    pthread_cond_signal(&mailbox->changed);
    pthread_mutex_unlock(&mailbox->lock);
}

/* Not from this callback, in which the job could not give the loop a turn. */
static void on_bell(evutil_socket_t fd, short, void *context)
{
    struct mailbox *mailbox = context;
    struct errand *errand = &mailbox->conductor->errand;
    eventfd_t rings;

    if (errand->run)
        return;
    eventfd_read(fd, &rings);
    *errand = (struct errand){.run = run_job, .context = mailbox};
}

int mailbox_open(struct mailbox *mailbox, struct conductor *conductor)
{
    *mailbox = (struct mailbox){.conductor = conductor,
                                .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
    if (mailbox->bell < 0)
        return -errno;
    mailbox->event =
        event_new(conductor->loop.base, mailbox->bell, EV_READ | EV_PERSIST, on_bell, mailbox);
    return mailbox->event && event_add(mailbox->event, NULL) == 0 ? 0 : -ENOMEM;
}

void mailbox_shut(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->closed = true;
    pthread_cond_signal(&mailbox->changed);
    pthread_mutex_unlock(&mailbox->lock);
}

void mailbox_close(struct mailbox *mailbox)
{
    if (mailbox->event)
        event_free(mailbox->event);
    if (mailbox->conductor)
        close_indirect(&mailbox->bell);
}

char *mailbox_call(struct mailbox *mailbox, mailbox_job *job, void *argument)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->job = job;
    mailbox->argument = argument;
    mailbox->done = false;
    eventfd_write(mailbox->bell, 1);
    /* Second by second, so that a stop of the whole process does not use up the patience. */
    for (int waited = 0;
         !mailbox->done && !mailbox->closed && (waited < PATIENCE_SECONDS || !mailbox->job);) {
        struct timespec deadline;

        clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec++;
        waited += pthread_cond_clockwait(&mailbox->changed, &mailbox->lock, CLOCK_MONOTONIC,
                                         &deadline) == ETIMEDOUT;
    }

    char *result = mailbox->done ? mailbox->result
                                 : must_format(mailbox->closed ? "the daemon is stopping"
                                                               : "the scheduler has stalled");

    mailbox->job = NULL;
    pthread_mutex_unlock(&mailbox->lock);
    return result;
}
