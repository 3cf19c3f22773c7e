/*
 * A slot follows the backend. When a connection ends without the backend having closed it, its
 * ticket goes through some of three steps: absorb.h, confirm.h, and then AbortHold, since
 * a backend that was reset in mid-work does not notice until it tries to answer.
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

#define HOLD_MS_MOST 300000

/* How a connection stood when it was reset. */
struct last_exchange {
    uint64_t reset_at;
    uint64_t active;   /* the last data in either direction */
    bool unanswered;   /* the client sent that, and the backend has not closed */
    bool has_answered; /* an earlier request */
    bool has_spoken;   /* the backend, at all */
};

/* When the backend can be expected to have answered. */
uint64_t hold_estimate(const struct ticket *ticket, struct last_exchange exchange);
/* When the hold of a reset at `reset_at` ends: at `estimate`, unless AbortHold is a time. */
uint64_t hold_end(const struct ticket *ticket, uint64_t reset_at, uint64_t estimate);

/* For a closing ticket: finishes it at `hold_until`. */
void hold_begin(struct ticket *ticket);
