/* Passes what happens to a ticket on to the code of its phase, and so of its protocol and lane. */
#pragma once

#include "core/ticket.h"

void dispatch_timer(struct timer *timer);
void dispatch_report(struct services *services, const struct report *report);

/* A queued ticket has got its slot. */
void ticket_start(struct ticket *ticket);
/* Ends an open ticket's connection, and tells both ends. */
void ticket_cut(struct ticket *ticket, enum ending ending);
/* The ticket's flow has ended. `flow` is NULL if its entry is gone. */
void ticket_on_flow_end(struct ticket *ticket, const struct flow *flow);
/* Makes it look at its service's timeouts again. */
void ticket_retime(struct ticket *ticket);
/* `flow` is its latest state on the kernel lane, or NULL. */
struct relay_traffic ticket_traffic(const struct ticket *ticket, const struct flow *flow);
