/* One thread's I/O loop: the sockets that it watches with epoll, and moving their bytes. */
#pragma once

#include <sys/epoll.h>

#include "relay/state.h"

#define EVENTS_PER_TURN 128

/* An epoll event has the index of one of these. A pointer could outlive its relay. */
struct watch {
    struct relay_end *end;
    uint32_t serial; /* changes on reuse, so that stale events are ignored */
    uint32_t next_free;
};

/* How busy a thread is with relays, measured by itself over short windows and read by any. */
struct load {
    atomic_uint percent;          /* of a CPU, in the last window */
    _Atomic uint64_t valid_until; /* a thread that sleeps publishes nothing */

    uint64_t window_began_us; /* it also names the window */
    uint64_t turn_began_us;
    uint64_t in_turns_us;
    uint64_t cpu_us;
    unsigned active;        /* relays that have had an event in this window */
    unsigned active_before; /* and in the last */
};

struct io_loop {
    int epoll_fd;
    uint64_t now; /* when epoll_wait() last returned */
    struct watch *watches;
    uint32_t watch_count;
    uint32_t first_free; /* index 0 stands for the eventfd */
    struct load load;
    unsigned surplus; /* relays that it may still give up in this window */
    unsigned given_up;
    struct pump_supplies *supplies;
};

int io_loop_open(struct io_loop *loop, struct pump_supplies *supplies);
void io_loop_close(struct io_loop *loop);
/* Returns an eventfd that wakes the loop whenever it is written to, or -errno. */
int io_loop_open_eventfd(const struct io_loop *loop);

/* Begins a turn. Returns the number of events. */
int io_loop_wait(struct io_loop *loop, struct epoll_event events[EVENTS_PER_TURN], int timeout);

/* Both raise an event for whatever the socket is ready for. */
int io_loop_watch(struct io_loop *loop, struct relay_end *end);
void io_loop_raise(const struct io_loop *loop, const struct relay_end *end);
/* For a socket that is about to be closed: its events are ignored. */
void io_loop_forget(struct io_loop *loop, struct relay_end *end);
/* Watches both ends of a joined relay. If it cannot, it marks them broken and returns false. */
bool io_loop_take(struct io_loop *loop, struct relay *relay);
void io_loop_release(struct io_loop *loop, struct relay *relay);

/* NULL for the eventfd, and for a socket that is no longer watched. */
struct relay_end *io_loop_end_of(const struct io_loop *loop, const struct epoll_event *event);
/* Moves what a joined relay can move now, and sets `finished` when both streams have arrived. */
void io_loop_move_bytes(struct io_loop *loop, struct relay *relay);
