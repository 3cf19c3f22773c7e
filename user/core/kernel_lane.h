/* Starting a connection on the kernel lane: from the slot to the backend's SYN-ACK. */
#pragma once

#include "core/ticket.h"

/* Sends the held SYN to the ticket's backend, or hands it back if only the relay can reach that. */
void kernel_lane_start(struct ticket *ticket);
void kernel_lane_on_segment(struct ticket *ticket, const struct tuple *back,
                            const struct answer *answer);
void kernel_lane_on_timer(struct ticket *ticket);
/* Takes a CONNECTING ticket back to HELD. False if the backend's answer came first. */
bool kernel_lane_recall(struct ticket *ticket);
void kernel_lane_cut(struct ticket *ticket, enum ending ending);

/* Routes a ticket that has a source port. Returns what rules the kernel lane out, if anything. */
enum relay_reason kernel_lane_plan(struct ticket *ticket, struct flow_plan *plan);
