/* Walks over every ticket, a little at a time, when something has changed for all of them. */
#pragma once

#include "base/loop.h"
#include "net/addresses.h"

enum sweep_task {
    SWEEP_REVIEW = 1,
    SWEEP_REROUTE = 2,
    SWEEP_RETIME = 4,
    SWEEP_HEALTH = 8,
    SWEEP_ADDRESSES = 16, /* finds those that left the host while no daemon was watching */
};

struct sweep {
    struct tickets *tickets;
    struct timer timer;
    uint32_t position;
    uint32_t walks; /* begun */
    unsigned tasks;
    unsigned wanted; /* for the next walk */
    struct host_addresses departed;
    struct address checked[2]; /* the latest listening and source address, for SWEEP_ADDRESSES */
    uint64_t reports_lost;
};

/* The tasks are part of the next walk that begins. */
void sweep_request(struct sweep *sweep, unsigned tasks);
/* The topology's callback. */
void sweep_on_network_change(void *sweep);
/* The maps are the truth: if reports were lost, reads every flow. */
void sweep_if_reports_lost(struct sweep *sweep);
