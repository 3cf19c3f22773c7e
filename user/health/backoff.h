/* How long clients wait for a backend after a connect has not worked, and whether they do. */
#pragma once

#include "core/model.h"

/*
 * A connect has failed, through trouble of the backend's own that began at `since`. Returns whether
 * clients wait for it to come back, if no other takes them; it is then paused between their tries.
 */
bool backoff_after_failure(struct backend *backend, uint64_t since);
/* The backend is alive, but had no room for a connection. */
void backoff_after_busy(struct backend *backend);
/* The gateway lacked something, which `error` names as -errno. */
void backoff_after_shortage(struct backend *backend, int error);
