/* What the scheduler's thread does between two turns, in each of its three modes. */
#pragma once

#include "core/model.h"

struct rest {
    uint64_t window_start_us;
    uint64_t cpu_at_start_us;
    uint64_t events_at_start;
    uint64_t events_seen;
    uint64_t lull_start_us;
    uint64_t lull_us;
    bool relayed; /* in the turn that has just ended */
};

/* May nap. Returns whether the thread should then sleep until an event wakes it. */
bool rest_between_turns(struct conductor *conductor, struct rest *rest);
