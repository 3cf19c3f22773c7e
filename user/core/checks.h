/*
 * Runs health/ for a backend: its check, its agent and the lookup of its host name.
 *
 * `Check tcp` never finishes its handshake. Any other check on the backend's own port is a
 * connection like a client's, and needs a slot; while it has none, such a handshake stands in.
 */
#pragma once

#include "core/backend.h"

#define AGENT_SILENT ((struct agent_advice){.percent = 100})

/* Starts or stops each of the three, as the backend's settings and admin state say. */
void checks_configure(struct backend *backend);
/* One of its slots is free, and no waiter has had it yet. NULL does nothing. */
void check_offer_slot(struct backend *backend);

static inline bool check_awaits_slot(const struct backend *backend)
{
    return backend->prev_starved;
}
