/*
 * Measures how fast a backend completes connections under one limit, and how far to trust that.
 * A sample runs from one completion to another over whole rounds of the limit, so that connections
 * of equal length, which end in bunches, give an exact rate.
 */
#pragma once

#include <stdint.h>

/* One connection that has ended. */
struct completion {
    uint64_t duration_ms;
    bool succeeded; /* the backend sent something, and both ends closed in order */
    bool in_demand; /* the backend was at its limit, and a client was waiting for a slot */
};

struct tally {
    double samples;
    double ms;
    double count;
    double successes;
    double durations; /* of the successes, as are the squares */
    double squares;
};

struct gauge {
    struct tally sample; /* under way */
    struct tally previous;
    uint64_t sample_start;
    uint64_t last_end;
    uint64_t slack_ms; /* the part of the sample in which nobody waited */
    bool in_demand;
    uint32_t to_skip;
    uint32_t comparisons;
    double dispersion; /* a rate's relative variance times its count: 1 for random completions */
};

struct sample {
    struct tally tally; /* empty while the sample is under way */
    bool in_demand;
};

/* Starts again after `skip` more completions, which ran partly under another limit. */
void gauge_restart(struct gauge *gauge, uint32_t skip, uint64_t now);
struct sample gauge_note(struct gauge *gauge, struct completion completion, uint32_t limit,
                         uint64_t now);
/* The relative variance of the tally's rate. */
double gauge_variance(const struct gauge *gauge, const struct tally *tally);

void tally_add(struct tally *sum, const struct tally *part, double weight);
double tally_rate(const struct tally *tally);
double tally_failure_share(const struct tally *tally);
double tally_duration(const struct tally *tally);
bool tally_durations_are_alike(const struct tally *tally);

/* Near the logarithm of to / from, but within -2 and 2. */
double relative_change(double from, double to);

static inline double squared(double number)
{
    return number * number;
}
