/* What the main thread does between two turns, in each of its three modes. */
#pragma once

#include "core/conductor.h"

struct waiting {
    uint64_t window_start_us;
    uint64_t cpu_at_start_us;
    uint64_t events_at_start;
    uint64_t events_seen;
    uint64_t gap_start_us;
    uint64_t gap_us;
    bool relayed; /* in the turn that has just ended */
};

/* May nap. Returns whether the thread should then sleep until an event wakes it. */
bool waiting_between_turns(struct conductor *conductor, struct waiting *waiting);
