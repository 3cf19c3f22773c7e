/* Starting a connection on the kernel lane: from the slot to the backend's SYN-ACK. */
#pragma once

#include "core/model.h"

/* Sends the held SYN to the ticket's backend, or hands it back if only the relay can reach that. */
void kernel_lane_start(struct ticket *ticket);
void kernel_lane_on_answer(struct ticket *ticket, const struct tuple *back,
                           const struct answer *answer);
/* Takes a CONNECTING ticket back to HELD. False if the backend's answer came first. */
bool kernel_lane_recall(struct ticket *ticket);

/* The host's connection tracking will see no more of this client's connection. */
void kernel_lane_untrack(struct conductor *conductor, const struct tuple *client,
                         struct route route);

void kernel_lane_on_connect_timer(struct ticket *ticket);

/* Gives the ticket a source port, unless the grant's is 0. */
struct port_grant kernel_lane_take_port(struct ticket *ticket, const struct syn_numbers *numbers);
/* Writes its way into the next order. Returns what stands in that way, or NO_DETOUR. */
enum relay_reason kernel_lane_plan(struct ticket *ticket);
