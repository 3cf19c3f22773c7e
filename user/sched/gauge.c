#include "sched/gauge.h"

#include <sys/param.h>

#define SAMPLE_MS_LEAST 100
#define SLACK_SHARE_MOST 0.1
#define DISPERSION_MEMORY 16 /* samples */
#define ALIKE_DEVIATION 0.1

double relative_change(double from, double to)
{
    return from + to > 0 ? 2 * (to - from) / (from + to) : 0;
}

void tally_add(struct tally *sum, const struct tally *part, double weight)
{
    sum->samples += weight * part->samples;
    sum->ms += weight * part->ms;
    sum->count += weight * part->count;
    sum->successes += weight * part->successes;
    sum->durations += weight * part->durations;
    sum->squares += weight * part->squares;
}

double tally_rate(const struct tally *tally)
{
    return tally->successes / MAX(tally->ms, 1);
}

double tally_failure_share(const struct tally *tally)
{
    return (tally->count - tally->successes) / MAX(tally->count, 1);
}

double tally_duration(const struct tally *tally)
{
    return tally->durations / MAX(tally->successes, 1);
}

bool tally_durations_are_alike(const struct tally *tally)
{
    double mean = tally_duration(tally);

    return tally->squares / MAX(tally->successes, 1) - squared(mean) <
           squared(ALIKE_DEVIATION * mean);
}

double gauge_variance(const struct gauge *gauge, const struct tally *tally)
{
    return (gauge->comparisons ? gauge->dispersion : 1) / MAX(tally->successes, 1);
}

static void begin_sample(struct gauge *gauge, uint64_t now)
{
    gauge->sample = (struct tally){};
    gauge->sample_start = now;
    gauge->slack_ms = 0;
}

void gauge_restart(struct gauge *gauge, uint32_t skip, uint64_t now)
{
    begin_sample(gauge, now);
    gauge->previous = (struct tally){};
    gauge->last_end = now;
    gauge->to_skip = MAX(skip, 1);
}

/* Neighbouring samples differ by noise alone, but for a rare shift, which the cap keeps out. */
static void learn_dispersion(struct gauge *gauge, const struct tally *a, const struct tally *b)
{
    if (a->successes == 0 || b->successes == 0)
        return;

    double known = gauge->comparisons ? gauge->dispersion : 1;
    double seen = squared(relative_change(tally_rate(a), tally_rate(b))) /
                  (1 / a->successes + 1 / b->successes);

    gauge->comparisons = MIN(gauge->comparisons + 1, DISPERSION_MEMORY);
    gauge->dispersion = known + (MIN(seen, 8 * known + 1) - known) / (gauge->comparisons + 1);
}

static struct sample end_sample(struct gauge *gauge, uint64_t now)
{
    struct sample sample = {.tally = gauge->sample};

    sample.tally.samples = 1;
    sample.tally.ms = (double)(now - gauge->sample_start);
    sample.in_demand = (double)gauge->slack_ms <= SLACK_SHARE_MOST * sample.tally.ms;
    if (sample.in_demand) {
        learn_dispersion(gauge, &gauge->previous, &sample.tally);
        gauge->previous = sample.tally;
    }
    begin_sample(gauge, now);
    return sample;
}

struct sample gauge_note(struct gauge *gauge, struct completion completion, uint32_t limit,
                         uint64_t now)
{
    double duration = (double)completion.duration_ms;
    struct tally success = {.successes = 1, .durations = duration, .squares = squared(duration)};

    if (!gauge->in_demand)
        gauge->slack_ms += now - gauge->last_end;
    gauge->in_demand = completion.in_demand;
    gauge->last_end = now;
    if (gauge->to_skip) {
        gauge->to_skip--;
        begin_sample(gauge, now);
        return (struct sample){};
    }
    gauge->sample.count++;
    tally_add(&gauge->sample, &success, completion.succeeded);
    if ((uint64_t)gauge->sample.count % limit || now - gauge->sample_start < SAMPLE_MS_LEAST)
        return (struct sample){};
    return end_sample(gauge, now);
}
