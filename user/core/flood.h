/*
 * Forged SYNs take places and slots, and never finish their handshake. When such tickets begin to
 * crowd a service, it starts *proving*: the gate takes no place, the listener's handshake (with the
 * kernel's SYN cookies) tests each client, and a client that passes displaces one that has not.
 */
#pragma once

#include "base/loop.h"

struct service;
struct ticket;

struct flood_guard {
    struct timer timer;
    struct handshake *unanswered; /* oldest first */
    uint32_t unanswered_count;
    bool proving;
    uint64_t refusals_seen;
    uint64_t filled_at; /* when arrivals last took every place */
    uint64_t refusals_when_filled;
    uint64_t window_end;
    uint64_t syns_at_window_start;
    uint64_t proven_in_window;
};

void flood_init(struct service *service);
void flood_on_arrival(struct service *service);

/* For a service that was proving under the daemon before. */
void flood_go_on_proving(struct service *service);

/* The ticket's client has been slow to answer, or no longer is. */
void flood_watch(struct ticket *ticket);
void flood_unwatch(struct ticket *ticket);
/* Ends a ticket whose client has not answered, unless it just has. */
void flood_give_up(struct ticket *ticket);

/* While proving, gives up the oldest such ticket. False if there is none. */
bool flood_make_room(struct service *service);
