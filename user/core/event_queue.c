#include "core/event_queue.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#include "base/memory.h"

#define CAPACITY 8192

int event_queue_open(struct event_queue *queue)
{
    pthread_mutex_init(&queue->lock, NULL);
    queue->records = must_calloc(CAPACITY, sizeof(*queue->records));
    queue->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return queue->wakeup < 0 ? -errno : 0;
}

void event_queue_close(struct event_queue *queue)
{
    free(queue->records);
    close_indirect(&queue->wakeup);
}

void event_queue_put(struct event_queue *queue, struct event_record *record)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    record->unix_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    pthread_mutex_lock(&queue->lock);
    /* Starting over keeps the pages that a reader who keeps up never needs untouched. */
    if (queue->written == queue->read)
        queue->written = queue->read = 0;
    if (queue->written - queue->read < CAPACITY)
        queue->records[queue->written++ % CAPACITY] = *record;
    else
        queue->dropped++;
    pthread_mutex_unlock(&queue->lock);
    queue->needs_wakeup = true;
}

void event_queue_flush(struct event_queue *queue)
{
    if (queue->needs_wakeup && atomic_exchange(&queue->needs_wakeup, false))
        eventfd_write(queue->wakeup, 1);
}

bool event_queue_take(struct event_queue *queue, struct event_record *record, uint64_t *dropped)
{
    pthread_mutex_lock(&queue->lock);

    bool any = queue->read != queue->written;

    if (any)
        *record = queue->records[queue->read++ % CAPACITY];
    *dropped += queue->dropped;
    queue->dropped = 0;
    pthread_mutex_unlock(&queue->lock);
    return any;
}

void announce(struct event_queue *queue, const char *topic, const char *target, const char *format,
              ...)
{
    struct event_record record = {.topic = topic, .for_the_log = true};
    va_list arguments;

    snprintf(record.notice.target, sizeof(record.notice.target), "%s", target);
    va_start(arguments, format);
    vsnprintf(record.notice.text, sizeof(record.notice.text), format, arguments);
    va_end(arguments);
    event_queue_put(queue, &record);
    event_queue_flush(queue);
}
