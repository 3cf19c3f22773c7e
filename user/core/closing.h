/*
 * A slot follows the backend. When a connection ends without the backend having closed it, its
 * ticket goes through some of three steps: absorb.h, confirm.h and hold.h.
 */
#pragma once

#include "core/ticket.h"

/* For a disconnected ticket whose flow the client has reset, or the daemon has aborted. */
void closing_begin_flow(struct ticket *ticket, const struct flow *flow);
/* Ends an open relayed connection. */
void closing_begin_relay(struct ticket *ticket, enum ending ending);
/* For an ENDED ticket that has its slots, from the pinned copy that an earlier daemon left. */
void closing_resume(struct ticket *ticket, const struct closing_slot *slot);

/* Writes its present step to the pinned map, unless that is full. */
void closing_pin(struct ticket *ticket);

/* Whether the ticket is closing, and for more than a moment. */
bool closing_lasts(const struct ticket *ticket);
/* An operator's `kill`: resets a backend that is being absorbed, or else frees the slot. */
void closing_cut_short(struct ticket *ticket);
