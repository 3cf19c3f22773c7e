/*
 * Chooses how the daemon waits for events. It moves up a mode when their rate passes a threshold,
 * and down when the rate has stayed well below it. A mode that does not pay is avoided for a while.
 */
#pragma once

#include "config/config.h"
#include "sched/backoff.h"

#define WAIT_WINDOW_MS 100

/* What has happened since the last review. */
struct wait_window {
    uint64_t length_us;
    uint64_t events;
    uint64_t cpu_us;  /* that the thread was given */
    uint64_t lull_us; /* spent polling through gaps that a sleep would have bridged as well */
};

struct wait_mode {
    enum mode mode;
    uint32_t windows;     /* in this mode */
    int32_t trend;        /* windows in a row that call for the mode above, or below if negative */
    uint64_t rate;        /* smoothed */
    uint64_t rate_before; /* in the mode below */
    struct backoff backoffs[MODE_POLL + 1];
};

/* Call at least WAIT_WINDOW_MS apart. `pinned` may be MODE_AUTO. */
void wait_mode_review(struct wait_mode *state, enum mode pinned, struct span thresholds,
                      struct wait_window window, uint64_t now);
