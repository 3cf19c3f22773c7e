#include "fleet/division.h"

#include <stdlib.h>
#include <string.h>

#define IDLE_DIVISOR 10

enum stage {
    STAGE_WANTS,
    STAGE_HEADROOM,
    STAGE_SPARE,
};

struct filling {
    const struct division *division;
    uint32_t wants[REPLICA_PEERS_MAX];
    enum stage stage;
};

bool claim_goes_before(const struct claim *a, const struct claim *b)
{
    if (claim_starves(a) != claim_starves(b))
        return claim_starves(a);
    if (claim_starves(a) && a->turn != b->turn)
        return a->turn < b->turn;
    return strcmp(a->peer->name, b->peer->name) < 0;
}

/* Whether `a` gets a leftover slot before `b`, on top of the `base` that each has been given. */
static bool is_preferred(const struct claim *a, uint64_t a_base, const struct claim *b,
                         uint64_t b_base)
{
    bool a_has = a->share > a_base;

    return a_has != (b->share > b_base) ? a_has : claim_goes_before(a, b);
}

static int by_right_to_a_slot(const void *a, const void *b, void *bids)
{
    const struct claim *all = bids;

    return is_preferred(&all[*(const uint16_t *)a], 0, &all[*(const uint16_t *)b], 0) ? -1 : 1;
}

static void keep_slots_for_idle(struct filling *filling)
{
    const struct division *division = filling->division;
    uint16_t idle[REPLICA_PEERS_MAX];
    size_t count = 0;

    for (size_t i = 0; i < division->count; i++)
        if (!division->bids[i].want)
            idle[count++] = (uint16_t)i;
    qsort_r(idle, count, sizeof(*idle), by_right_to_a_slot, division->bids);
    for (size_t i = 0; i < MIN(count, division->pool / IDLE_DIVISOR); i++)
        filling->wants[idle[i]] = 1;
}

static uint64_t part_at(const struct filling *filling, size_t index, uint64_t level)
{
    uint64_t want = filling->wants[index];

    if (filling->stage == STAGE_WANTS)
        return MIN(want, level);
    return filling->stage == STAGE_HEADROOM ? want + MIN(want + 1, level)
                                            : MAX(2 * want + 1, level);
}

static uint64_t total_at(const struct filling *filling, uint64_t level)
{
    uint64_t total = 0;

    for (size_t i = 0; i < filling->division->count; i++)
        total += part_at(filling, i, level);
    return total;
}

/* Max-min fairness: the highest level to which the pool can raise every member's part. */
static uint64_t find_level(struct filling *filling)
{
    uint64_t pool = filling->division->pool;
    uint64_t low = 0;
    uint64_t high = pool;

    while (filling->stage != STAGE_SPARE && total_at(filling, UINT64_MAX) < pool)
        filling->stage++;
    while (low < high) {
        uint64_t middle = high - (high - low) / 2;

        if (total_at(filling, middle) <= pool)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

uint32_t division_target(const struct division *division)
{
    struct filling filling;

    filling.division = division;
    filling.stage = STAGE_WANTS;
    filling.wants[0] = division->bids[0].want;
    for (size_t i = 1; i < division->count; i++)
        filling.wants[i] = division->bids[i].want;
    if (division->refuses)
        keep_slots_for_idle(&filling);

    uint64_t level = find_level(&filling);
    uint64_t own = part_at(&filling, 0, level);
    uint64_t taken = total_at(&filling, level);

    for (size_t i = 1; i < division->count; i++) {
        uint64_t other = part_at(&filling, i, level);

        taken += part_at(&filling, i, level + 1) > other &&
                 is_preferred(&division->bids[i], other, &division->bids[0], own);
    }
    return (uint32_t)own + (taken < division->pool && part_at(&filling, 0, level + 1) > own);
}
