/* One thread's means of carrying relays: the sockets that it watches, and its supplies. */
#pragma once

#include <sys/epoll.h>

#include "relay/load.h"
#include "relay/state.h"

#define EVENTS_PER_TURN 128

/* An event names a seat, not a socket, since it may be read after the socket has gone. */
struct seat {
    struct relay_end *end;
    uint32_t serial; /* tells its events from those of earlier occupants */
    uint32_t next_free;
};

struct carrier {
    int epoll_fd;
    uint64_t now; /* when this turn began */
    struct seat *seats;
    uint32_t seat_count;
    uint32_t first_free; /* seat 0 is the bell's */
    struct load load;
    unsigned surplus; /* relays that it may still give up in this window */
    unsigned given_up;
    struct pump_supplies *supplies;
};

int carrier_open(struct carrier *carrier, struct pump_supplies *supplies);
void carrier_close(struct carrier *carrier);
/* Returns an eventfd that wakes the carrier whenever it is written to, or -errno. */
int carrier_open_bell(const struct carrier *carrier);

/* Raises an event for whatever the socket is ready for. */
int carrier_watch(struct carrier *carrier, struct relay_end *end);
void carrier_raise(const struct carrier *carrier, const struct relay_end *end);
/* For a socket that is about to be closed: its events are ignored. */
void carrier_forget(struct carrier *carrier, struct relay_end *end);
/* Watches both ends of a joined relay. If it cannot, it breaks them and returns false. */
bool carrier_take(struct carrier *carrier, struct relay *relay);
void carrier_release(struct carrier *carrier, struct relay *relay);

/* NULL for the bell, and for a socket that has left. */
struct relay_end *carrier_end_of(const struct carrier *carrier, const struct epoll_event *event);
/* Moves what a joined relay can move now, and sets `finished` when both streams have arrived. */
void carrier_move_bytes(struct carrier *carrier, struct relay *relay);
