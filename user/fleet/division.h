/*
 * How a limit is divided among the live members. Every member works out the same answer from the
 * same claims. Slots go, each time as evenly as can be:
 *
 *   1. to what members want,
 *   2. then to as much again and one more, so that a rise in load finds spare slots,
 *   3. then to whoever has least.
 *
 * Slots that do not divide evenly stay where they are, or go to whoever has waited longest.
 */
#pragma once

#include "fleet/replica.h"

struct division {
    struct claim *bids; /* the claims of the live members; the first is the asking member's */
    size_t count;
    uint32_t pool;
    bool refuses; /* the excess cannot wait, so idle members keep a slot, up to a tenth of all */
};

/* The share that the asking member should have. */
uint32_t division_target(const struct division *division);

static inline bool claim_starves(const struct claim *claim)
{
    return claim->want && !claim_occupies(claim);
}

/* Those that starve go first, in the order in which they began to. */
bool claim_goes_before(const struct claim *a, const struct claim *b);
