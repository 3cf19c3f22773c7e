#include "core/event_queue.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#include "base/memory.h"

#define CAPACITY 8192

int event_queue_open(struct event_queue *event_queue)
{
    pthread_mutex_init(&event_queue->lock, NULL);
    event_queue->ring = must_calloc(CAPACITY, sizeof(*event_queue->ring));
    event_queue->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return event_queue->bell < 0 ? -errno : 0;
}

void event_queue_close(struct event_queue *event_queue)
{
    free(event_queue->ring);
    close_indirect(&event_queue->bell);
}

void event_queue_put(struct event_queue *event_queue, struct event_record *record)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    record->unix_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    pthread_mutex_lock(&event_queue->lock);
    /* Starting over keeps the pages that a reader who keeps up never needs untouched. */
    if (event_queue->written == event_queue->read)
        event_queue->written = event_queue->read = 0;
    if (event_queue->written - event_queue->read < CAPACITY)
        event_queue->ring[event_queue->written++ % CAPACITY] = *record;
    else
        event_queue->dropped++;
    pthread_mutex_unlock(&event_queue->lock);
    event_queue->unannounced = true;
}

void event_queue_flush(struct event_queue *event_queue)
{
    if (event_queue->unannounced && atomic_exchange(&event_queue->unannounced, false))
        eventfd_write(event_queue->bell, 1);
}

bool event_queue_take(struct event_queue *event_queue, struct event_record *record,
                      uint64_t *dropped)
{
    pthread_mutex_lock(&event_queue->lock);

    bool any = event_queue->read != event_queue->written;

    if (any)
        *record = event_queue->ring[event_queue->read++ % CAPACITY];
    *dropped += event_queue->dropped;
    event_queue->dropped = 0;
    pthread_mutex_unlock(&event_queue->lock);
    return any;
}

void announce(struct event_queue *event_queue, const char *topic, const char *target,
              const char *format, ...)
{
    struct event_record record = {.topic = topic, .for_the_log = true};
    va_list arguments;

    snprintf(record.notice.target, sizeof(record.notice.target), "%s", target);
    va_start(arguments, format);
    vsnprintf(record.notice.text, sizeof(record.notice.text), format, arguments);
    va_end(arguments);
    event_queue_put(event_queue, &record);
    event_queue_flush(event_queue);
}
