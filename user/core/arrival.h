/* A TCP client's way in: its SYN, its handshake with the listener, and its PROXY header. */
#pragma once

#include "core/ticket.h"

struct listener;

void arrival_on_syn(struct services *services, const struct report *report);
void arrival_on_accept(const struct listener *listener, struct relays *relays, int fd,
                       const struct tuple *client);
void arrival_read_header(struct ticket *ticket);

/* Lets the listener answer a held SYN. The ticket keeps its place, and its slot if it has one. */
void arrival_hand_back(struct ticket *ticket, enum relay_reason reason);
void arrival_reset_held(struct ticket *ticket, enum ending ending);

void arrival_on_hold_timer(struct ticket *ticket);
void arrival_on_handshake_timer(struct ticket *ticket);
void arrival_on_header_timer(struct ticket *ticket);
