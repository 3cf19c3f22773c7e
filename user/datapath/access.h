/*
 * Allow and Deny in the kernel. A set of rules is written in full before any service points at it,
 * and services with equal rules share one. Writing and sweeping take seconds at the largest size,
 * and touch only maps, so the control thread does them while the scheduler runs.
 */
#pragma once

#include "config/config.h"
#include "datapath/programs.h"

struct access_set {
    uint64_t digest; /* 0: no rules */
    uint32_t number; /* with a digest, 0 if they could not be written */
};

struct access_plan {
    struct programs *programs;
    struct access_set *known; /* those in use, and those written since */
    size_t known_count;
    struct access_set *wanted; /* one for each service that was given */
};

/* Writes the sets that the services need and the kernel lacks. Returns 0 or the first -errno. */
int access_plan_open(struct access_plan *plan, struct programs *programs,
                     const struct service_config *services, size_t count);
/* Switches a service to the rules of the one that was given at `position`, in one store. */
void access_plan_apply(const struct access_plan *plan, size_t position,
                       struct service_state *state);
/* Removes the sets that are no longer in use. It follows a failed open too. */
void access_plan_close(struct access_plan *plan);

void access_sets_sweep(const struct programs *programs);

/* Whether the rules exclude a client. If the gate has seen this very address, it has done that. */
bool access_denies(const struct programs *programs, uint32_t service,
                   const struct service_config *config, const struct address *client,
                   bool passed_gate);
