/*
 * Chooses a CPU for the daemon to sleep on. While lone SYNs keep coming on one CPU, waking there
 * spares two others' wake-ups. The choice is given up as soon as it makes SYNs wait longer.
 */
#pragma once

#include <stdint.h>

#include "sched/backoff.h"

#define FOLLOWER_QUIET_MS 100

struct follower {
    bool following;
    uint32_t cpu;
    uint32_t score;    /* how steadily lone SYNs have come on that CPU */
    uint32_t followed; /* SYNs since it began */
    int64_t usual_ns;  /* that a SYN waits when the kernel places the daemon */
    int64_t saved_ns;
    uint64_t until; /* unless another SYN comes */
    struct backoff backoff;
};

struct follower_syn {
    uint32_t cpu;
    uint32_t waited_ns; /* between the gate and the daemon */
    bool alone;
};

void follower_note(struct follower *follower, struct follower_syn syn, uint64_t now);
void follower_stop(struct follower *follower);
