/*
 * A reset is never acknowledged. If one is lost on its way to the backend, the connection stays
 * open there, so the slot is kept until a probe shows that the backend has let go.
 */
#pragma once

#include "core/ticket.h"

/* These take a ticket that is disconnected and has its `closing`, and go on to its hold. */
void confirm_begin(struct ticket *ticket, bool reset_was_sent);
/* Resets the ticket's relay, which it still has. */
void confirm_relay_reset(struct ticket *ticket);
/* Stops asking. */
void confirm_conclude(struct ticket *ticket);
/* Whether a reset is too new to be left to the next daemon, which goes on from the pinned copy. */
bool confirm_delays_stop(const struct tickets *tickets);

void confirm_on_segment(struct ticket *ticket, const struct tuple *, const struct answer *answer);
void confirm_on_timer(struct ticket *ticket);

/* Sends the backend a segment that is numbered `behind` the end of the client's stream. */
void confirm_send(const struct ticket *ticket, uint32_t behind, uint8_t flags);
