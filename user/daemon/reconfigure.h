/*
 * Applying a configuration to whatever the conductor holds: the last one, what was found pinned, or
 * what another daemon handed over. `drained` has the targets that are out of use.
 */
#pragma once

#include "base/name_set.h"
#include "core/model.h"
#include "datapath/access_sets.h"

/* Checks it and binds its ports. Returns NULL, or a message when nothing has changed. */
char *reconfigure_prepare(struct conductor *conductor, const struct config *config,
                          const struct name_set *drained);
/* Writes Allow and Deny, which can fail too. Any thread may. The caller closes the plan. */
char *reconfigure_plan_access(struct conductor *conductor, const struct service_config *services,
                              size_t count, struct access_plan *plan);
/* Follows both. Applies it in any case, and returns what listeners_commit() does. */
char *reconfigure_apply(struct conductor *conductor, struct config *config,
                        const struct name_set *drained, const struct access_plan *plan);

/* Refills `drained` with the targets that are out of use now, under their present names. */
void reconfigure_drained(const struct conductor *conductor, struct name_set *drained);
