/* Taking over the state that a dead daemon left pinned. No listener may be open meanwhile. */
#pragma once

#include "core/conductor.h"

/*
 * Gives a ticket and its slots to each flow that is alive, and drops what died with the daemon.
 * `config` is the one that will be applied next.
 */
int adopt(struct conductor *conductor, const struct config *config);
