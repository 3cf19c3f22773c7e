/*
 * The queue from the scheduler's thread to the control thread, which writes the log and the event
 * stream. It is bounded: when the reader is stuck, events are dropped and counted.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include <penstock/state.h>

#include "core/view.h"

struct event_queue {
    pthread_mutex_t lock;
    struct event_record *records;
    uint64_t written;
    uint64_t read;
    uint64_t dropped;
    int wakeup; /* an eventfd */
    atomic_bool needs_wakeup;
    atomic_bool subscribed;
};

int event_queue_open(struct event_queue *queue);
void event_queue_close(struct event_queue *queue);

void event_queue_put(struct event_queue *queue, struct event_record *record);
/* Wakes the reader, once for all that was put since the last time. */
void event_queue_flush(struct event_queue *queue);
/* False when there is none. Adds to `*dropped` what was lost. */
bool event_queue_take(struct event_queue *queue, struct event_record *record, uint64_t *dropped);

/* A line for the log and the stream. `target` is empty for the conductor. */
__attribute__((format(printf, 4, 5))) void announce(struct event_queue *queue, const char *topic,
                                                    const char *target, const char *format, ...);
