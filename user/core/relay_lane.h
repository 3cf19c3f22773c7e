/* TCP connections that the relay carries, from their slot to their end. */
#pragma once

#include "core/ticket.h"

/* Connects an accepted client that has a slot. */
void relay_lane_start(struct ticket *ticket);
void relay_lane_keep_alive(const struct ticket *ticket);
void relay_lane_retime(struct ticket *ticket);

void relay_lane_on_event(void *owner, enum relay_event event);
void relay_lane_on_dial_timer(struct ticket *ticket);
void relay_lane_on_timer(struct ticket *ticket);
