/* A service's backends. One that leaves the configuration stays until its connections end. */
#pragma once

#include "base/name_set.h"
#include "core/model.h"

/* The backend with this key. One that has to be made counts as removed until it is configured. */
struct backend *roster_find(struct service *service, struct backend_key key);
/* Matches the backends to the configuration and to DNS. `drained` may be NULL. */
void roster_configure(struct service *service, const struct name_set *drained);
/* After a change to one configured backend's settings or standing. */
void roster_update(struct backend *backend);
/* Frees removed backends that are idle, or with `all`, every one. Returns whether any remain. */
bool roster_reap(struct service *service, bool all);
