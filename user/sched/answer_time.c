#include "sched/answer_time.h"

#include <sys/param.h>

#define STEPS_PER_DOUBLING 4

/* A lone answer is forgotten at the fourth halving. A quiet backend forgets nothing. */
#define WEIGHT 8
#define HALVING_MS 600000

/* Exclusive. */
static uint64_t bound_of(int bucket)
{
    return (uint64_t)ANSWER_TIME_LEAST * (STEPS_PER_DOUBLING + bucket % STEPS_PER_DOUBLING) /
               STEPS_PER_DOUBLING
           << bucket / STEPS_PER_DOUBLING;
}

/* ANSWER_TIME_BUCKETS for a time beyond the last. */
static int bucket_of(uint64_t time)
{
    int bucket = 0;

    while (bucket < ANSWER_TIME_BUCKETS && time >= bound_of(bucket))
        bucket++;
    return bucket;
}

void answer_times_add(struct answer_times *times, uint64_t time, uint64_t now)
{
    int bucket = bucket_of(time);
    uint32_t *weight = &times->weights[MIN(bucket, ANSWER_TIME_BUCKETS - 1)];

    if (!times->halved_at || now >= times->halved_at + HALVING_MS ||
        *weight > UINT32_MAX - WEIGHT) {
        for (int i = 0; i < ANSWER_TIME_BUCKETS; i++)
            times->weights[i] /= 2;
        times->halved_at = MAX(now, 1);
    }
    *weight += WEIGHT;
}

uint64_t answer_times_expect(const struct answer_times *times, uint64_t waited)
{
    int first = bucket_of(waited);
    uint64_t total = 0;
    uint64_t within = 0;

    for (int bucket = first; bucket < ANSWER_TIME_BUCKETS; bucket++)
        total += times->weights[bucket];
    for (int bucket = first; total && bucket < ANSWER_TIME_BUCKETS; bucket++) {
        within += times->weights[bucket];
        if (within * 20 >= total * 19)
            return bound_of(bucket);
    }
    return 0;
}
