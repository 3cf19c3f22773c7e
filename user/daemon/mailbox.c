#include "daemon/mailbox.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "base/memory.h"

#define TIMEOUT_SECONDS 5

char job_unfinished[1];

void mailbox_step(struct mailbox *mailbox)
{
    if (!mailbox->begun) {
        pthread_mutex_lock(&mailbox->lock);
        mailbox->begun = mailbox->job;
        mailbox->job = NULL;
        pthread_mutex_unlock(&mailbox->lock);
        mailbox->running = mailbox->begun;
    }
    if (!mailbox->running)
        return;
    /* The job sees all that happened before it was asked for, and the caller all that it did. */
    conductor_catch_up(mailbox->conductor);

    char *result = mailbox->begun(mailbox->conductor, mailbox->argument);

    if (result == job_unfinished)
        return;
    conductor_catch_up(mailbox->conductor);
    mailbox->begun = NULL;
    mailbox->running = false;
    pthread_mutex_lock(&mailbox->lock);
    mailbox->result = result;
    mailbox->done = true;
    pthread_cond_signal(&mailbox->changed);
    pthread_mutex_unlock(&mailbox->lock);
}

static void on_wakeup(evutil_socket_t fd, short, void *context)
{
    struct mailbox *mailbox = context;

    eventfd_read(fd, &(eventfd_t){});
    mailbox->running = true;
}

int mailbox_open(struct mailbox *mailbox, struct conductor *conductor)
{
    *mailbox = (struct mailbox){.conductor = conductor,
                                .wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
    if (mailbox->wakeup < 0)
        return -errno;
    mailbox->event =
        event_new(conductor->loop.base, mailbox->wakeup, EV_READ | EV_PERSIST, on_wakeup, mailbox);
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
        close_indirect(&mailbox->wakeup);
}

char *mailbox_call(struct mailbox *mailbox, mailbox_job *job, void *argument)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->job = job;
    mailbox->argument = argument;
    mailbox->done = false;
    eventfd_write(mailbox->wakeup, 1);
    /* Second by second, so that a stop of the whole process does not count as a stall. */
    for (int waited = 0;
         !mailbox->done && !mailbox->closed && (waited < TIMEOUT_SECONDS || !mailbox->job);) {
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
