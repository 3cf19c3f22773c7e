/* AbortHold: a backend that was reset in mid-work does not notice until it tries to answer. */
#pragma once

#include "core/ticket.h"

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
/* The same for a UDP session that is disconnected, and last sent at `active`. */
void hold_session(struct ticket *ticket, uint64_t active, uint64_t until);
