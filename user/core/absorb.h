/*
 * A client that has closed and gone leaves a backend that may still be working. The daemon takes
 * the client's place: it acknowledges and drops the output, so that it sees the backend close.
 */
#pragma once

#include "core/ticket.h"

#define ABSORB_BYTES_MAX (1U << 20)

/* For a ticket that is disconnected and has its `closing`. A relayed one still has its relay. */
void absorb_begin(struct ticket *ticket);
/* Resets the backend after all. */
void absorb_cut(struct ticket *ticket);

void absorb_on_segment(struct ticket *ticket, const struct tuple *, const struct answer *segment);
void absorb_on_relay_event(struct ticket *ticket);
void absorb_on_timer(struct ticket *ticket);
