/* Which lane reaches a backend, and from which address. */
#pragma once

#include "core/model.h"

/* As far as is known without sending anything. */
const struct path *path_of(struct backend *backend);
/* Why the backend is out of the kernel lane's reach, or NO_DETOUR. */
enum relay_reason path_relay_reason(struct backend *backend);
/* The same for one client. It may send a packet to find out whether a NAT rule applies. */
enum relay_reason path_relay_reason_for(struct backend *backend, const struct tuple *client);
/* Takes the sources in turn. NULL if the kernel lane cannot use this one. */
struct port_pool *path_next_pool(struct backend *backend, bool udp);
/* For a socket of the daemon's own. False if no Source address is on this host. */
bool path_destination(struct backend *backend, struct destination *destination);

/* Whether a connection to this endpoint of the host would reach the service itself. */
bool path_is_own(const struct service_config *service, const struct endpoint *local);
/* Whether a connect's -errno is the gateway's own trouble, for which the backend is not to blame.
 */
bool path_is_short_of_resources(struct backend *backend, int error);
