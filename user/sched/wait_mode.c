#include "sched/wait_mode.h"

#include <sys/param.h>

#define WINDOWS_TO_RISE 2
#define WINDOWS_TO_FALL 3
#define TRIAL_WINDOWS 2

static uint64_t threshold_of(enum mode mode, struct span thresholds)
{
    return mode == MODE_POLL ? thresholds.most : mode == MODE_BATCH ? thresholds.least : 0;
}

static void enter(struct wait_mode *pace, enum mode mode)
{
    pace->rate_before = mode > pace->mode ? pace->rate : 0;
    pace->mode = mode;
    pace->windows = 0;
    pace->trend = 0;
}

/* The nearest mode in that direction that the rate calls for and that is not barred. */
static enum mode neighbour(const struct wait_mode *pace, int step, struct span thresholds,
                           uint64_t now)
{
    for (int mode = (int)pace->mode + step; mode >= MODE_SLEEP && mode <= MODE_POLL; mode += step)
        if (pace->rate >= threshold_of(mode, thresholds) && now >= pace->bars[mode].until)
            return mode;
    return pace->mode;
}

/*
 * Clients that wait for each answer slow down under a mode that delays them or takes their CPU.
 * A poller that gets less than a whole core is in another program's way.
 */
static bool pays(const struct wait_mode *pace, struct wait_window window)
{
    if (pace->windows == TRIAL_WINDOWS && pace->rate * 10 < pace->rate_before * 9)
        return false;
    return pace->mode != MODE_POLL ||
           (window.cpu_us * 10 >= window.length_us * 9 && window.lull_us * 2 < window.length_us);
}

static void follow_rate(struct wait_mode *pace, struct span thresholds, uint64_t rate, uint64_t now)
{
    enum mode above = neighbour(pace, +1, thresholds, now);

    if (above != pace->mode && rate >= threshold_of(above, thresholds))
        pace->trend = MAX(pace->trend, 0) + 1;
    else if (rate * 3 < threshold_of(pace->mode, thresholds) * 2)
        pace->trend = MIN(pace->trend, 0) - 1;
    else
        pace->trend = 0;
    if (pace->trend >= WINDOWS_TO_RISE)
        enter(pace, above);
    else if (pace->trend <= -WINDOWS_TO_FALL || (pace->trend < 0 && !rate))
        enter(pace, neighbour(pace, -1, thresholds, now));
}

void wait_mode_review(struct wait_mode *pace, enum mode pinned, struct span thresholds,
                      struct wait_window window, uint64_t now)
{
    uint64_t rate = window.events * 1000000 / MAX(window.length_us, 1);

    if (pinned != MODE_AUTO || pace->mode == MODE_AUTO) {
        *pace = (struct wait_mode){.mode = pinned == MODE_AUTO ? MODE_SLEEP : pinned};
        return;
    }
    pace->rate = pace->windows && rate ? (pace->rate + rate) / 2 : rate;
    pace->windows += pace->windows < UINT32_MAX;
    if (!pays(pace, window)) {
        backoff_extend(&pace->bars[pace->mode], now);
        enter(pace, neighbour(pace, -1, thresholds, now));
        return;
    }
    if (pace->windows > TRIAL_WINDOWS * 5)
        pace->bars[pace->mode].length = 0;
    follow_rate(pace, thresholds, rate, now);
}
