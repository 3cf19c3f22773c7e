/* NAME.release in the run directory: a FIFO on which the process of release.h takes requests. */
#pragma once

#include "base/instance.h"

/* How long that process waits for backends to let go of the connections that it has reset. */
#define RELEASE_RESET_SECONDS 30

enum release_request {
    RELEASE_YIELD = 'y', /* end at once, since a new daemon will adopt the connections */
    RELEASE_RESET = 'r', /* reset the connections, give their slots back, and end */
};

/* Makes the FIFO. Returns the end to read from, or -errno. */
int release_pipe_open(const struct instance *instance);
bool release_pipe_has_reader(const struct instance *instance);
/* As instance_lock(), after it has ended any such process by that request. */
int release_pipe_lock_instance(const struct instance *instance, enum release_request request);
