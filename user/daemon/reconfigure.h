/*
 * Applying a configuration to whatever the conductor holds: the last one, what was found pinned, or
 * what another daemon handed over.
 *
 * The loop gets turns meanwhile. Preparing changes nothing that a connection can notice. The
 * conductor's own settings then change in one step, and each service with all its backends in one
 * step, so that no ticket meets half of either. The old configuration must last until the end.
 */
#pragma once

#include "core/conductor.h"
#include "datapath/access.h"

/* Fill in the first three, and leave the rest zero. */
struct reconfiguration {
    struct config *config;
    const struct name_set *drained;
    const struct access_plan *access; /* only for applying */
    enum {
        STAGE_CHECK,
        STAGE_BIND,
        STAGE_SWITCH,
        STAGE_SERVICES,
        STAGE_LISTEN
    } stage;
    size_t next_service;
    struct listener_update listeners; /* has the fault of any stage */
};

/* These two are resumable. The first checks it and binds its ports; a fault has changed nothing. */
bool reconfigure_prepare(struct conductor *conductor, struct reconfiguration *change,
                         struct budget *budget);
/* Applies it, even if it ends with a fault. */
bool reconfigure_apply(struct conductor *conductor, struct reconfiguration *change,
                       struct budget *budget);

/* Writes Allow and Deny, which can fail too. Any thread may. The caller closes the plan. */
char *reconfigure_plan_access(struct conductor *conductor, const struct service_config *services,
                              size_t count, struct access_plan *plan);
/* Puts the conductor's own live settings in force. */
void reconfigure_conductor(struct conductor *conductor);
/* Replaces the set by the targets that are out of use now, under their present names. */
void reconfigure_drained(const struct services *services, struct name_set *drained);
