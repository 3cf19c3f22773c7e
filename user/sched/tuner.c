#include "sched/tuner.h"

#include <sys/param.h>

#define STEP_LEAST 0.125
#define STEP_WIDE 0.5
#define STEP_MOST 1.0

/* Shares of the gain that a step would bring if the rate were proportional to the limit. */
#define WORTHWHILE 0.05
#define NEAR_LINEAR 0.7
#define RESOLUTION 0.125 /* the standard error at which measuring stops */

#define SURE 3.0 /* standard errors */
#define LIKELY 2.0
#define SHIFT 0.15
#define FAILURES_TOLERATED 0.05

#define WINDOW_SAMPLES_LEAST 2
#define WINDOW_COUNT_LEAST 8
#define WINDOW_MS_LEAST 400
#define WINDOW_MS_ENOUGH 4000
#define WINDOW_MS_MOST 30000 /* connections that need longer are too few or too long to tune by */
#define BASE_MEMORY 0.6

#define MISSES_BEFORE_REST 3
#define REST_MS_LEAST 6000
#define REST_PER_TRIAL 2
#define STALL_MS 2000
#define STALL_DURATIONS 8

#define TIMEOUT_MS_LEAST 100
#define TIMEOUT_FACTOR 3
#define TIMEOUTS_BEFORE_RELIEF 2

static bool is_on_trial(const struct tuner *tuner)
{
    return tuner->limit != tuner->settled;
}

static uint32_t within_range(const struct tuner *tuner, double limit)
{
    return (uint32_t)MIN(tuner->most, MAX(tuner->least, limit + 0.5));
}

static void begin_window(struct tuner *tuner, uint64_t now)
{
    tuner->window = (struct tally){};
    tuner->window_start = now;
}

static void apply_limit(struct tuner *tuner, uint32_t limit, uint64_t now)
{
    gauge_restart(&tuner->gauge, MAX(tuner->limit, limit), now);
    tuner->limit = limit;
    begin_window(tuner, now);
}

static void search_anew(struct tuner *tuner, double step, bool falling)
{
    tuner->base = (struct tally){};
    tuner->steps[false] = tuner->steps[true] = step;
    tuner->falling = falling;
    tuner->on_a_run = false;
    tuner->misses = tuner->timeouts = 0;
    tuner->next_trial = 0;
}

static void start_from(struct tuner *tuner, double limit, uint64_t now)
{
    tuner->settled = within_range(tuner, limit);
    search_anew(tuner, tuner->settled == tuner->least ? STEP_MOST : STEP_WIDE, false);
    apply_limit(tuner, tuner->settled, now);
}

/* Answers that come after a fixed time get more frequent with the limit, as useful work would. */
static bool looks_like_timeouts(const struct tuner *tuner, const struct tally *tally)
{
    return tally_durations_are_alike(tally) &&
           tally_duration(tally) > MAX(TIMEOUT_MS_LEAST, TIMEOUT_FACTOR * tuner->best_duration);
}

static uint32_t next_limit(const struct tuner *tuner)
{
    double from = tuner->settled;
    double factor = 1 + tuner->steps[tuner->falling];

    if (tuner->falling)
        return within_range(tuner, MIN(from - 1, from / factor));
    return tuner->timeouts ? tuner->settled : within_range(tuner, MAX(from + 1, from * factor));
}

/* If load causes the timeouts, they stop at the limit that gives this rate at the best duration. */
static uint32_t relief_limit(const struct tuner *tuner)
{
    return within_range(tuner,
                        tuner->settled * tuner->best_duration / tally_duration(&tuner->base));
}

static bool is_relief_due(const struct tuner *tuner)
{
    return tuner->timeouts == TIMEOUTS_BEFORE_RELIEF && relief_limit(tuner) < tuner->settled;
}

static void begin_trial(struct tuner *tuner, uint64_t now)
{
    if (next_limit(tuner) == tuner->settled)
        tuner->falling = !tuner->falling;
    apply_limit(tuner, is_relief_due(tuner) ? relief_limit(tuner) : next_limit(tuner), now);
}

/* The window against the base: relative changes, and the variance of the rate's. */
struct comparison {
    double limit;
    double rate;
    double variance;
};

static struct comparison compare(const struct tuner *tuner)
{
    return (struct comparison){
        relative_change(tuner->settled, tuner->limit),
        relative_change(tally_rate(&tuner->base), tally_rate(&tuner->window)),
        gauge_variance(&tuner->gauge, &tuner->base) + gauge_variance(&tuner->gauge, &tuner->window),
    };
}

static bool is_precise(const struct tuner *tuner)
{
    double step = tuner->steps[tuner->falling];
    bool first_climb = !is_on_trial(tuner) && step == STEP_MOST && tuner->misses == 0;
    double error = RESOLUTION * (first_climb ? step : MIN(step, STEP_WIDE / 2));

    return tuner->window.ms >= WINDOW_MS_ENOUGH ||
           gauge_variance(&tuner->gauge, &tuner->window) <= squared(error);
}

static bool has_shifted(const struct tuner *tuner)
{
    struct comparison change = compare(tuner);

    return tuner->base.count > 0 &&
           squared(change.rate) > MAX(squared(SHIFT), squared(SURE) * change.variance);
}

static void keep_window_as_base(struct tuner *tuner, double memory, uint64_t now)
{
    double duration = MAX(tally_duration(&tuner->window), 1);

    if (tuner->best_duration == 0 || duration < tuner->best_duration)
        tuner->best_duration = duration;
    if (!looks_like_timeouts(tuner, &tuner->window))
        tuner->timeouts = 0;
    tally_add(&tuner->window, &tuner->base, memory);
    tuner->base = tuner->window;
    begin_window(tuner, now);
}

static void judge_rest(struct tuner *tuner, uint64_t now)
{
    if (tally_failure_share(&tuner->window) > 0.5) {
        start_from(tuner, tuner->settled / 2.0, now);
        return;
    }
    if (!is_precise(tuner))
        return;
    if (has_shifted(tuner))
        search_anew(tuner, STEP_WIDE, compare(tuner).rate < 0);
    keep_window_as_base(tuner, BASE_MEMORY, now);
    if (now >= tuner->next_trial)
        begin_trial(tuner, now);
}

enum verdict {
    UNDECIDED,
    WORSE,
    NO_BETTER, /* as far as the noise lets one see */
    BETTER,
    MUCH_BETTER,
};

static void accept_trial(struct tuner *tuner, enum verdict verdict, uint64_t now)
{
    double *step = &tuner->steps[tuner->falling];

    tuner->on_a_run = verdict == MUCH_BETTER;
    if (tuner->on_a_run && tuner->misses != 1)
        *step = MIN(STEP_MOST, 2 * *step);
    /* A whole step back would only measure the limit just left. */
    tuner->steps[!tuner->falling] = MAX(STEP_LEAST, *step / 3);
    tuner->misses = 0;
    tuner->settled = tuner->limit;
    keep_window_as_base(tuner, 0, now);
}

static void reject_trial(struct tuner *tuner, enum verdict verdict, uint64_t now)
{
    double *step = &tuner->steps[tuner->falling];

    /* A gentle slope shows through the noise only over a wide step, which may also span a peak. */
    if (verdict == NO_BETTER && *step < STEP_WIDE)
        *step = MIN(STEP_WIDE, 2 * *step);
    else
        *step = MAX(STEP_LEAST, *step / 2);
    /* After a run the best limit lies ahead, but nearer. */
    if (!tuner->on_a_run)
        tuner->falling = !tuner->falling;
    tuner->on_a_run = false;
    if (++tuner->misses > MISSES_BEFORE_REST)
        tuner->next_trial = now + MAX(REST_MS_LEAST, REST_PER_TRIAL * (now - tuner->window_start));
    apply_limit(tuner, tuner->settled, now);
}

static bool fails_more(const struct tally *a, const struct tally *b)
{
    double excess = tally_failure_share(a) - tally_failure_share(b);
    double variance = tally_failure_share(a) * (1 / a->count + 1 / b->count);

    return excess > FAILURES_TOLERATED && squared(excess) > squared(SURE) * variance;
}

/* A backend that is slow from contention gets slower with each slot. A timeout stays the same. */
static bool shows_timeouts(const struct tuner *tuner, struct comparison change)
{
    double slowdown = relative_change(tally_duration(&tuner->base), tally_duration(&tuner->window));

    return looks_like_timeouts(tuner, &tuner->window) &&
           squared(slowdown) < squared((1 - NEAR_LINEAR) * change.limit);
}

static enum verdict weigh_rates(const struct tuner *tuner, struct comparison change)
{
    double margin = change.rate - WORTHWHILE * change.limit;
    bool raised = change.limit > 0;

    if (squared(margin) < squared(SURE) * change.variance && !is_precise(tuner))
        return UNDECIDED;
    if (margin <= 0)
        return squared(margin) > squared(LIKELY) * change.variance ? WORSE : NO_BETTER;
    /* Noise must not walk the limit up a plateau, unless it is all there is to go by. */
    if (raised && squared(margin) < MIN(change.variance, squared(change.limit / 2)) / 4)
        return NO_BETTER;
    if (raised)
        return change.rate > NEAR_LINEAR * change.limit ? MUCH_BETTER : BETTER;
    return squared(margin) > squared(LIKELY) * change.variance ? MUCH_BETTER : BETTER;
}

static enum verdict weigh_trial(const struct tuner *tuner, struct comparison change)
{
    bool raised = change.limit > 0;

    if (raised && (shows_timeouts(tuner, change) || fails_more(&tuner->window, &tuner->base)))
        return WORSE;
    if (!raised && fails_more(&tuner->base, &tuner->window))
        return BETTER;
    return weigh_rates(tuner, change);
}

static void judge_trial(struct tuner *tuner, bool in_demand, uint64_t now)
{
    struct comparison change = compare(tuner);
    enum verdict verdict = weigh_trial(tuner, change);

    if (is_relief_due(tuner) && !looks_like_timeouts(tuner, &tuner->window)) {
        start_from(tuner, tuner->limit, now);
        return;
    }
    if (verdict == UNDECIDED)
        return;
    tuner->timeouts = shows_timeouts(tuner, change) ? tuner->timeouts + 1 : 0;
    if (verdict == WORSE || verdict == NO_BETTER) {
        reject_trial(tuner, verdict, now);
        return;
    }
    accept_trial(tuner, verdict, now);
    if (in_demand)
        begin_trial(tuner, now);
}

void tuner_set_range(struct tuner *tuner, uint32_t least, uint32_t most, uint64_t now)
{
    tuner->least = least;
    tuner->most = most;
    start_from(tuner, tuner->settled, now);
}

void tuner_note(struct tuner *tuner, struct completion completion, uint64_t now)
{
    struct sample sample = gauge_note(&tuner->gauge, completion, tuner->limit, now);
    struct tally *window = &tuner->window;

    if (sample.tally.count == 0)
        return;
    /* A raised limit may empty the queue by paying off, so there a sample counts regardless. */
    if (!sample.in_demand && tuner->limit <= tuner->settled) {
        if (is_on_trial(tuner))
            reject_trial(tuner, WORSE, now);
        return;
    }
    tally_add(window, &sample.tally, 1);
    if (window->samples < WINDOW_SAMPLES_LEAST || window->count < WINDOW_COUNT_LEAST ||
        window->ms < WINDOW_MS_LEAST)
        return;
    if (is_on_trial(tuner))
        judge_trial(tuner, sample.in_demand, now);
    else
        judge_rest(tuner, now);
}

void tuner_tick(struct tuner *tuner, uint64_t now)
{
    bool overdue = now - tuner->window_start > WINDOW_MS_MOST;
    bool stalled = (double)(now - tuner->gauge.last_end) >
                   STALL_MS + STALL_DURATIONS * tally_duration(&tuner->base);

    if (is_on_trial(tuner) && (overdue || stalled))
        reject_trial(tuner, WORSE, now);
    else if (overdue)
        apply_limit(tuner, tuner->settled, now);
}
