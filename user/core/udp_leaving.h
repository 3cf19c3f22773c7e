/*
 * A client that never pauses keeps its session alive by itself. This ends the session when its
 * backend is out of use or has fallen silent, so that the next datagram gets another backend.
 */
#pragma once

#include <stdint.h>

#include "core/udp_answers.h"

struct ticket;

/* When to look at the session again: 0 if it should end now, or NEVER. */
uint64_t leaving_review(struct ticket *ticket, const struct session_activity *activity);
/* How long the backend may still work on the last request of a session that has left it. */
uint64_t leaving_hold_time(const struct ticket *ticket);
