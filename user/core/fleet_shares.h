/* Where the fleet meets the scheduler. These run on its thread, while the fleet's own waits. */
#pragma once

#include "core/model.h"

struct member;

/* The most that the fleet allows. A limit that it has not sampled yet allows nothing. */
static inline uint32_t share_cap(const struct conductor *conductor, const struct share *share)
{
    return conductor->in_fleet ? share->cap : UNLIMITED;
}

/* Puts each limit's cap in force, and observes its usage. */
void exchange_shares(struct conductor *conductor, struct member *member);
