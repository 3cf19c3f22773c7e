/* Sessions on the relay lane: each has a socket of the daemon's, connected to its backend. */
#pragma once

#include "core/udp_session.h"

void relayed_start(struct ticket *ticket, enum relay_reason why);
/* Takes the socket over. */
void relayed_watch(struct ticket *ticket, int fd);
void relayed_carry(struct ticket *ticket, struct datagram datagram);
void relayed_on_timer(struct ticket *ticket);
void relayed_end(struct ticket *ticket, enum ending ending);
/* The socket stays open, as the ticket's `idle_socket`. */
void relayed_close(struct ticket *ticket);
struct relay_traffic relayed_traffic(const struct ticket *ticket, const struct flow *);
