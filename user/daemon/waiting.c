#include "daemon/waiting.h"

#include <time.h>

#define NAP_US 100

/* A longer gap between events leaves time to sleep and be woken. */
#define GAP_US 50

static void review(struct conductor *conductor, struct waiting *waiting)
{
    const struct config *config = conductor->services.config;
    uint64_t now = clock_microseconds(CLOCK_MONOTONIC);
    uint64_t cpu = clock_microseconds(CLOCK_THREAD_CPUTIME_ID);

    wait_mode_review(&conductor->wait_mode, config->mode, config->mode_thresholds,
                     (struct wait_window){now - waiting->window_start_us,
                                          conductor->loop.events - waiting->events_at_start,
                                          cpu - waiting->cpu_at_start_us, waiting->gap_us},
                     conductor->loop.now);
    waiting->window_start_us = waiting->gap_start_us = now;
    waiting->cpu_at_start_us = cpu;
    waiting->events_at_start = conductor->loop.events;
    waiting->gap_us = 0;
}

static bool review_is_due(const struct conductor *conductor, const struct waiting *waiting)
{
    enum mode pinned = conductor->services.config->mode;

    return pinned == MODE_AUTO
               ? conductor->loop.now >= waiting->window_start_us / 1000 + WAIT_WINDOW_MS
               : pinned != conductor->wait_mode.mode;
}

static void note_poll(struct waiting *waiting, bool found)
{
    uint64_t now = clock_microseconds(CLOCK_MONOTONIC);
    uint64_t gap = now - waiting->gap_start_us;

    if (!found && gap > GAP_US)
        waiting->gap_us += gap;
    if (found || gap > GAP_US)
        waiting->gap_start_us = now;
}

bool waiting_between_turns(struct conductor *conductor, struct waiting *waiting)
{
    bool found = conductor->loop.events != waiting->events_seen;
    /* A nap would leave a slot idle, or hold up bytes that are on their way. */
    bool pressed =
        conductor->services.with_waiters || waiting->relayed || conductor->sessions.behind;

    waiting->events_seen = conductor->loop.events;
    waiting->relayed = false;
    if (review_is_due(conductor, waiting))
        review(conductor, waiting);
    if (conductor->wait_mode.mode == MODE_POLL) {
        note_poll(waiting, found);
        return false;
    }
    if (timers_next(&conductor->loop) <= conductor->loop.now)
        return false;
    if (conductor->wait_mode.mode != MODE_BATCH || !found || pressed)
        return true;
    nanosleep(&(struct timespec){.tv_nsec = NAP_US * 1000L}, NULL);
    return false;
}
