/* What each kind of check, and an agent's poll, sends and takes for an answer. */
#pragma once

#include "config/config.h"
#include "health/monitor.h"

bool check_uses_own_port(const struct backend_config *config);
/* A hash of what the check asks, and where. Never 0. */
uint32_t check_method(const struct backend_config *config);

/* These start an exchange: the configured check, a bare handshake, and the agent's poll. */
void check_start(struct monitor *monitor, struct monitor_target target,
                 const struct backend_config *config);
void check_start_handshake(struct monitor *monitor, struct monitor_target target,
                           const struct backend_config *config);
void check_start_agent(struct monitor *monitor, struct monitor_target target,
                       const struct backend_config *config);

/* After MONITOR_ANSWERED: NULL if the check has passed, or else why not, perhaps in `text`. */
const char *check_fault(const struct monitor *monitor, const struct backend_config *config,
                        char text[HEALTH_DETAIL_SIZE]);
