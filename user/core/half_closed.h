/* HalfClosedTimeout: connections that the backend has closed, and the client has not. */
#pragma once

#include "core/ticket.h"

/*
 * These take an established ticket. `flow` is its state just now, or NULL on the relay lane.
 * The first makes its timer fire in time.
 */
void half_closed_retime(struct ticket *ticket, const struct flow *flow);
/* Returns when to look again, or 0 if it has ended the connection. */
uint64_t half_closed_judge(struct ticket *ticket, const struct flow *flow);

/* Whether it is kept until its slot is wanted. */
static inline bool half_closed_is_listed(const struct ticket *ticket)
{
    return ticket->prev;
}

void half_closed_unlist(struct ticket *ticket);
