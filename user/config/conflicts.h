/*
 * Settings that are valid alone and not together. A file and a live change meet the same rules.
 * Each function returns NULL, or a message that the caller frees.
 */
#pragma once

#include "config/config.h"
#include "config/settings.h"

/* The caller puts the name of the backend or the service before these three messages. */
char *backend_conflict(const struct service_config *service, const struct backend_config *backend,
                       bool sorter);
char *service_conflict(const struct service_config *service);
char *key_conflict(const struct setting *setting, bool guard);

char *reserve_conflict(const struct config *config);
