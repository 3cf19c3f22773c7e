#include "sched/wait_mode.h"

#include <sys/param.h>

#define WINDOWS_TO_RISE 2
#define WINDOWS_TO_FALL 3
#define TRIAL_WINDOWS 2

static uint64_t threshold_of(enum mode mode, struct span thresholds)
{
    return mode == MODE_POLL ? thresholds.most : mode == MODE_BATCH ? thresholds.least : 0;
}

static void enter(struct wait_mode *state, enum mode mode)
{
    state->rate_before = mode > state->mode ? state->rate : 0;
    state->mode = mode;
    state->windows = 0;
    state->trend = 0;
}

/* The nearest mode in that direction that the rate calls for and that is not in back-off. */
static enum mode neighbour(const struct wait_mode *state, int step, struct span thresholds,
                           uint64_t now)
{
    for (int mode = (int)state->mode + step; mode >= MODE_SLEEP && mode <= MODE_POLL; mode += step)
        if (state->rate >= threshold_of(mode, thresholds) && now >= state->backoffs[mode].until)
            return mode;
    return state->mode;
}

/*
 * Clients that wait for each answer slow down under a mode that delays them or takes their CPU.
 * A poller that gets less than a whole core is in another program's way.
 */
static bool pays(const struct wait_mode *state, struct wait_window window)
{
    if (state->windows == TRIAL_WINDOWS && state->rate * 10 < state->rate_before * 9)
        return false;
    return state->mode != MODE_POLL ||
           (window.cpu_us * 10 >= window.length_us * 9 && window.lull_us * 2 < window.length_us);
}

static void follow_rate(struct wait_mode *state, struct span thresholds, uint64_t rate,
                        uint64_t now)
{
    enum mode above = neighbour(state, +1, thresholds, now);

    if (above != state->mode && rate >= threshold_of(above, thresholds))
        state->trend = MAX(state->trend, 0) + 1;
    else if (rate * 3 < threshold_of(state->mode, thresholds) * 2)
        state->trend = MIN(state->trend, 0) - 1;
    else
        state->trend = 0;
    if (state->trend >= WINDOWS_TO_RISE)
        enter(state, above);
    else if (state->trend <= -WINDOWS_TO_FALL || (state->trend < 0 && !rate))
        enter(state, neighbour(state, -1, thresholds, now));
}

void wait_mode_review(struct wait_mode *state, enum mode pinned, struct span thresholds,
                      struct wait_window window, uint64_t now)
{
    uint64_t rate = window.events * 1000000 / MAX(window.length_us, 1);

    if (pinned != MODE_AUTO || state->mode == MODE_AUTO) {
        *state = (struct wait_mode){.mode = pinned == MODE_AUTO ? MODE_SLEEP : pinned};
        return;
    }
    state->rate = state->windows && rate ? (state->rate + rate) / 2 : rate;
    state->windows += state->windows < UINT32_MAX;
    if (!pays(state, window)) {
        backoff_extend(&state->backoffs[state->mode], now);
        enter(state, neighbour(state, -1, thresholds, now));
        return;
    }
    if (state->windows > TRIAL_WINDOWS * 5)
        state->backoffs[state->mode].length = 0;
    follow_rate(state, thresholds, rate, now);
}
