/*
 * Active checks. `Check tcp` never finishes its handshake. Any other on the backend's own port is a
 * connection like a client's, and needs a slot; while it has none, such a handshake stands in.
 */
#pragma once

#include "core/model.h"

/* Starts or stops the backend's checks, as its settings and standing say. */
void check_configure(struct backend *backend);
/* One of its slots is free, and no waiter has had it yet. May be NULL. */
void check_offer_slot(struct backend *backend);
