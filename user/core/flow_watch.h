/*
 * Connections that the forwarder carries. It reports little but their end, so the daemon reads a
 * flow when it needs to know more: once after the handshake, and then when it may have gone silent.
 */
#pragma once

#include "core/flow_time.h"
#include "core/model.h"

/* Reads the flow and moves the ticket to the phase that it shows. */
void flow_watch_review(struct ticket *ticket);
/* `flow` is NULL if its entry is gone. */
void flow_watch_on_closed(struct ticket *ticket, const struct flow *flow);
void flow_watch_on_doubt(struct ticket *ticket, const struct flow *flow);
/* Takes on a flow that an earlier daemon started. */
void flow_watch_adopt(struct ticket *ticket);

/* Ends a flow whose client has not answered. False if it has, after all. */
bool flow_watch_give_up(struct ticket *ticket);
/* Resets both ends, unless closing.h or half_closed.h has a reason to spare one. */
void flow_watch_abort(struct ticket *ticket, enum ending ending);
/* Follows a change of routes. */
void flow_watch_reroute(struct ticket *ticket);

void flow_watch_on_answered_timer(struct ticket *ticket);
void flow_watch_on_idle_timer(struct ticket *ticket);
