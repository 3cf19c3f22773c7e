/* What the conductor needs from the kernel. Failures are logged. */
#pragma once

#include "core/model.h"

/* Call resources_close() after this, whatever fails later. */
int resources_open(struct conductor *conductor, const struct config *config);
/* Changes nothing that a running daemon would notice, if `joining` one. */
int resources_load(struct conductor *conductor, const struct config *config, bool joining);
/* Changes nothing either. A running daemon must have stopped scheduling. */
int resources_watch_network(struct conductor *conductor);
/* For the instance's only daemon: attaches the forwarder and claims source ports. */
void resources_engage(struct conductor *conductor, const struct config *config);

/* Ends the relayed connections. */
void resources_release_connections(struct conductor *conductor);
/* Leaves in the kernel only what open connections need. Returns whether that is anything. */
bool resources_close(struct conductor *conductor);
