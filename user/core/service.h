/* Services as the daemon runs them. One that leaves the configuration stays until it is idle. */
#pragma once

#include "core/model.h"

#define LOG_QUIET_MS 10000

/*
 * A service on the entry `index` of the kernel's table, with whatever that has counted. It stands
 * as removed, with the settings of `like`, until it is configured.
 */
struct service *service_new(struct conductor *conductor, uint32_t index, const char *name,
                            const struct service_config *like);
/* The settings of the service of that name, or else `otherwise`. */
const struct service_config *service_settings_in(const struct config *config, const char *name,
                                                 const struct service_config *otherwise);
/* Returns SERVICES_MAX if none is free. */
uint32_t service_free_index(struct conductor *conductor);
/* Lets it do without the configuration that it had. */
void service_retire(struct service *service);
/* Frees what is removed and idle, or with `all`, everything. */
void services_reap(struct conductor *conductor, bool all);

/* Brings the gate, the scheduler and the waiters into line with the service's own settings. */
void service_publish(struct service *service);
/* Only the scheduler's part of that. */
void service_publish_policy(struct service *service);
void service_publish_relay_reason(struct service *service);

/* Something has happened that may let a waiter run. */
void service_unsettle(struct service *service);

void service_count_refusal(struct service *service, enum refusal refusal);
/* Logs what is new, each reason at most every ten seconds. Returns how many lines it wrote. */
unsigned service_log_refusals(struct service *service);
