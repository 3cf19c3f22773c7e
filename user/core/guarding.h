/* Where guard/ meets the core's services and views. */
#pragma once

#include "core/connections.h"
#include "guard/guards.h"

/* Set in the cursor of a page that has gone on from the tickets to the guards. */
#define GUARD_CURSOR (1U << 31)

/* Sets `services->guards`, once the maps are loaded or known to be unavailable. */
void guarding_open(struct services *services);
/* Follows guards_prepare(), once the services are those of the configuration. */
void guarding_commit(struct services *services);
/* Leaves the guards in force. */
void guarding_close(struct services *services);

/* Whether a service of `config` needs programs on the network devices, as no guard does. */
bool guarding_needs_devices(const struct config *config);

/* Fills in a guard's counts, and leaves any other service's view alone. */
void guarding_describe(const struct guards *guards, uint32_t index,
                       const struct service_config *config, struct service_view *view);
void guarding_list(struct guards *guards, const struct connection_query *query,
                   struct connection_page *page);
