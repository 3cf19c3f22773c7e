/* Starting a connection on the relay lane: from the slot to the backend's handshake. */
#pragma once

#include "core/model.h"

/* Connects an accepted client that has a slot. */
void relay_lane_start(struct ticket *ticket);
void relay_lane_on_news(void *owner, enum relay_event news);

void relay_lane_on_dial_timer(struct ticket *ticket);
