/* A service's backends. One that leaves the configuration stays until its connections end. */
#pragma once

#include "base/name_set.h"
#include "core/backend.h"
#include "core/service.h"

/* The backend with this key. One that has to be made counts as removed until it is configured. */
struct backend *backend_set_find(struct service *service, struct backend_key key);
/* Matches the backends to the configuration and to DNS. `drained` may be NULL. */
void backend_set_configure(struct service *service, const struct name_set *drained);
/* These two follow one backend of the configuration. `index` counts the directors, then the
 * sorters. */
void backend_set_add(struct service *service, size_t index);
void backend_set_update(struct service *service, size_t index);
/* Frees removed backends that are idle, or with `all`, every one. Returns whether any remain. */
bool backend_set_reap(struct service *service, bool all);
