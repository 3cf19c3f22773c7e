/* A bounded queue of text with a thread that delivers it, so that no writer waits for a reader. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

/* The lock covers all that follows it. `deliver` runs without it, and may block for ever. */
struct spool {
    const char *name; /* of the thread */
    /* Gets whole pieces. `dropped` pieces came after them and did not fit. */
    void (*deliver)(const char *text, size_t size, uint64_t dropped);
    pthread_mutex_t lock;
    pthread_cond_t changed;
    char *text;
    size_t size;
    size_t capacity;
    uint64_t dropped;
    uint64_t busy_since; /* when the delivery in progress began, or 0 */
    bool started;
};

#define SPOOL_INITIALIZER(thread_name, function)                                                   \
    {.name = (thread_name),                                                                        \
     .deliver = (function),                                                                        \
     .lock = PTHREAD_MUTEX_INITIALIZER,                                                            \
     .changed = PTHREAD_COND_INITIALIZER}

/* Text may be put before this. The thread lasts as long as the process. Returns 0 or -errno. */
int spool_start(struct spool *spool);
/* For the child of a fork(), which has no thread. What is queued is left to the parent. */
int spool_restart(struct spool *spool);
void spool_put(struct spool *spool, const char *text, size_t size);
/*
 * Waits until all is delivered, but gives up on a delivery that has taken `patience_ms`. If no
 * thread can be started, the caller delivers.
 */
void spool_flush(struct spool *spool, uint64_t patience_ms);
