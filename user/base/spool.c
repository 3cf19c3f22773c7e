#include "base/spool.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/loop.h"
#include "base/memory.h"
#include "base/thread.h"

#define SPOOL_BYTES_MAX ((size_t)1 << 20)
#define FLUSH_POLL_MS 20

static bool has_pending(const struct spool *spool)
{
    return spool->size || spool->dropped;
}

/* Called with the lock held. */
static void deliver_all(struct spool *spool)
{
    AUTO_FREE char *text = spool->text;
    size_t size = spool->size;
    uint64_t dropped = spool->dropped;

    spool->text = NULL;
    spool->size = spool->capacity = spool->dropped = 0;
    spool->busy_since = clock_now();
    pthread_mutex_unlock(&spool->lock);
    spool->deliver(text, size, dropped);
    pthread_mutex_lock(&spool->lock);
    spool->busy_since = 0;
    pthread_cond_broadcast(&spool->changed);
}

static void *run(void *context)
{
    struct spool *spool = context;

    pthread_setname_np(pthread_self(), spool->name);
    pthread_mutex_lock(&spool->lock);
    for (;;) {
        if (has_pending(spool))
            deliver_all(spool);
        else
            pthread_cond_wait(&spool->changed, &spool->lock);
    }
    return NULL;
}

int spool_start(struct spool *spool)
{
    int error = thread_start(NULL, run, spool);

    spool->started = !error;
    return error;
}

int spool_restart(struct spool *spool)
{
    *spool = (struct spool)SPOOL_INITIALIZER(spool->name, spool->deliver);
    return spool_start(spool);
}

void spool_put(struct spool *spool, const char *text, size_t size)
{
    pthread_mutex_lock(&spool->lock);
    /* Once one piece is dropped, so are the next, so that there is a single gap to report. */
    if (spool->dropped || spool->size + size > SPOOL_BYTES_MAX) {
        spool->dropped++;
    } else if (size) {
        if (spool->size + size > spool->capacity) {
            spool->capacity = MIN((spool->size + size) * 2, SPOOL_BYTES_MAX);
            spool->text = must_resize(spool->text, spool->capacity, 1);
        }
        memcpy(spool->text + spool->size, text, size);
        spool->size += size;
    }
    pthread_cond_broadcast(&spool->changed);
    pthread_mutex_unlock(&spool->lock);
}

void spool_flush(struct spool *spool, uint64_t patience_ms)
{
    pthread_mutex_lock(&spool->lock);
    if (!spool->started && has_pending(spool) && spool_start(spool))
        deliver_all(spool);
    while (spool->busy_since ? clock_now() < spool->busy_since + patience_ms : has_pending(spool)) {
        uint64_t until = clock_now() + FLUSH_POLL_MS;

        pthread_cond_clockwait(
            &spool->changed, &spool->lock, CLOCK_MONOTONIC,
            &(struct timespec){(time_t)(until / 1000), (long)(until % 1000 * 1000000)});
    }
    pthread_mutex_unlock(&spool->lock);
}
