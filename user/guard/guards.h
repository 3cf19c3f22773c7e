/*
 * Guards: services that count and cap the connections of a server on this host. The kernel does
 * that alone. The daemon sets it up, finds older connections, and sends the resets that it cannot.
 */
#pragma once

#include "core/model.h"

/* Loads programs for the guards that are in force, so that a takeover need not pause for that. */
void guards_preload(struct conductor *conductor);
/* Loads and attaches what `config` needs, to no effect yet. Returns NULL, or a message to free. */
char *guards_prepare(struct conductor *conductor, const struct config *config);
/* Whether there is nothing but guards, which need no program on any device. */
bool guards_are_alone(const struct conductor *conductor, const struct config *config);
/* The service that has been guarding this address, or NULL. */
struct service *guards_find(const struct conductor *conductor, const struct listen_config *address);
/* Puts the conductor's configuration in force. */
void guards_commit(struct conductor *conductor);
/* After a live change to a service, which need not be a guard. */
void guards_publish(const struct service *service, bool starts_counting_clients);
void guards_describe(const struct service *service, struct service_view *view);
/* Leaves them in force. */
void guards_close(struct conductor *conductor);
