/* Walks over every ticket, a little at a time, when something has changed for all of them. */
#pragma once

#include "core/model.h"

enum sweep_task {
    SWEEP_REVIEW = 1,
    SWEEP_REROUTE = 2,
    SWEEP_RETIME = 4,
    SWEEP_HEALTH = 8,
};

/* The task is part of the next walk that begins. */
void sweep_request(struct conductor *conductor, enum sweep_task task);

/* The first walk makes up for what changed while no daemon was looking. */
void sweep_start(struct conductor *conductor);
/* The topology's callback. */
void sweep_on_network_change(void *context);
/* The maps are the truth: if reports were lost, reads every flow. */
void sweep_if_reports_lost(struct conductor *conductor);
