/* How long a backend has lately taken to answer. Times are in milliseconds. */
#pragma once

#include <stdint.h>

/* Shorter times are not told apart. */
#define ANSWER_TIME_LEAST 8
#define ANSWER_TIME_BUCKETS 65

/* A histogram whose older entries fade. Zeroed, it is empty. A successor takes it over as it is. */
struct answer_times {
    uint64_t halved_at; /* 0 while it is empty */
    uint32_t weights[ANSWER_TIME_BUCKETS];
};

void answer_times_add(struct answer_times *times, uint64_t time, uint64_t now);

static inline bool answer_times_known(const struct answer_times *times)
{
    return times->halved_at != 0;
}

/*
 * Of the answers that took longer than `waited`, 19 in 20 came within the result, which errs upward
 * by a quarter at most. 0 if none took that long.
 */
uint64_t answer_times_expect(const struct answer_times *times, uint64_t waited);
