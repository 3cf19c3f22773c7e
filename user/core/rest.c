#include "core/rest.h"

#include <time.h>

#define NAP_US 100

/* A longer gap between events leaves time to sleep and be woken. */
#define LULL_US 50

static void review(struct conductor *conductor, struct rest *rest)
{
    const struct config *config = conductor->config;
    uint64_t now = clock_microseconds(CLOCK_MONOTONIC);
    uint64_t cpu = clock_microseconds(CLOCK_THREAD_CPUTIME_ID);

    wait_mode_review(&conductor->pace, config->mode, config->mode_thresholds,
                     (struct wait_window){now - rest->window_start_us,
                                          conductor->events - rest->events_at_start,
                                          cpu - rest->cpu_at_start_us, rest->lull_us},
                     conductor->loop.now);
    rest->window_start_us = rest->lull_start_us = now;
    rest->cpu_at_start_us = cpu;
    rest->events_at_start = conductor->events;
    rest->lull_us = 0;
}

static bool review_is_due(const struct conductor *conductor, const struct rest *rest)
{
    enum mode pinned = conductor->config->mode;

    return pinned == MODE_AUTO
               ? conductor->loop.now >= rest->window_start_us / 1000 + WAIT_WINDOW_MS
               : pinned != conductor->pace.mode;
}

static void note_poll(struct rest *rest, bool found)
{
    uint64_t now = clock_microseconds(CLOCK_MONOTONIC);
    uint64_t gap = now - rest->lull_start_us;

    if (!found && gap > LULL_US)
        rest->lull_us += gap;
    if (found || gap > LULL_US)
        rest->lull_start_us = now;
}

bool rest_between_turns(struct conductor *conductor, struct rest *rest)
{
    bool found = conductor->events != rest->events_seen;
    /* A nap would leave a slot idle, or hold up bytes that are on their way. */
    bool pressed = conductor->services_with_waiters || rest->relayed || conductor->sessions.behind;

    rest->events_seen = conductor->events;
    rest->relayed = false;
    if (review_is_due(conductor, rest))
        review(conductor, rest);
    if (conductor->pace.mode == MODE_POLL) {
        note_poll(rest, found);
        return false;
    }
    if (timers_next(&conductor->loop) <= conductor->loop.now)
        return false;
    if (conductor->pace.mode != MODE_BATCH || !found || pressed)
        return true;
    nanosleep(&(struct timespec){.tv_nsec = NAP_US * 1000L}, NULL);
    return false;
}
