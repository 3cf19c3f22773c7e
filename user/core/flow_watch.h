/*
 * Connections that the forwarder carries. It reports little but their end, so the daemon reads a
 * flow when it needs to know more: once after the handshake, and then when it may have gone silent.
 */
#pragma once

#include "core/ticket.h"

/*
 * These two serve UDP sessions too. The first reads the flow, and moves the ticket to the phase
 * that it shows. It returns false if the ticket has ended, or the flow could not be read.
 */
bool flow_watch_review(struct ticket *ticket, struct flow *flow);
/* Follows a change of routes. */
void flow_watch_reroute(struct ticket *ticket);

/* Ends a flow whose client has not answered. False if it has, after all. */
bool flow_watch_give_up(struct ticket *ticket);
/* Resets both ends, unless closing.h or half_closed.h has a reason to spare one. */
void flow_watch_cut(struct ticket *ticket, enum ending ending);
struct relay_traffic flow_watch_traffic(const struct ticket *ticket, const struct flow *flow);

void flow_watch_on_end(struct ticket *ticket, const struct flow *flow);
void flow_watch_on_probe_request(struct ticket *ticket, const struct flow *flow);
void flow_watch_on_answered_timer(struct ticket *ticket);
void flow_watch_on_idle_timer(struct ticket *ticket);
