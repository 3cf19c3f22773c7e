/*
 * The relay lane: a client's socket, watched while it waits, and then joined to a backend's. Every
 * socket lingers for zero seconds, so whatever closes it early, even SIGKILL, sends a reset.
 * All calls and callbacks are on the main thread, whichever thread moves the bytes.
 */
#pragma once

#include "base/address.h"
#include "net/dial.h"
#include "relay/pump.h"

/* Keep-alive probes that go unanswered before a peer counts as gone, on either lane. */
#define PROBES_MAX 5

static inline uint64_t probe_interval(uint64_t probe_after)
{
    return probe_after / (PROBES_MAX + 1);
}

/* How long a peer may be silent in all. */
static inline uint64_t vanish_time(uint64_t probe_after)
{
    return probe_after + PROBES_MAX * probe_interval(probe_after);
}

enum relay_event {
    RELAY_WAITER_READABLE, /* see relay_client_left() */
    RELAY_CONNECTED,
    RELAY_CONNECT_FAILED, /* the client is a waiter again */
    RELAY_FLUSHING,       /* one end is reset, and its last bytes are still on their way */
    RELAY_CHANGED,  /* the backend has closed, or was slow to answer; see relay_report_changes() */
    RELAY_ABSORBED, /* see relay_absorb() */
    RELAY_FINISHED,
    RELAY_CLIENT_RESET,
    RELAY_BACKEND_RESET,
};

struct relay;

struct relays {
    int epoll_fd;
    void (*on_event)(void *owner, enum relay_event event);
    const uint64_t *now;
    unsigned count;
    int latest_events;      /* how many relays_run() last found */
    atomic_uint pipes_left; /* pairs of descriptors, for pipes and for workers */
    struct pump_supplies supplies;
    struct workers *workers;
};

/* Fill in `on_event`, `now` and `pipes_left` first. */
int relays_open(struct relays *relays);
void relays_close(struct relays *relays);
/* Call once. The caller's thread is one of them, and the others start when they are needed. */
void relays_allow_threads(struct relays *relays, unsigned threads);
/* Ends the workers for good, so that the process may fork. None may have a relay. */
void relays_stop_threads(struct relays *relays);
void relays_spread_above(struct relays *relays, unsigned percent);
/* How many threads have a relay now. */
unsigned relays_busy_threads(const struct relays *relays);
/* Call when `epoll_fd` is readable. */
void relays_run(struct relays *relays);

/* Takes the descriptor over. On failure, closes it and returns NULL. */
struct relay *relay_open(struct relays *relays, int client_fd, void *owner);
/* Resets whichever connection has not closed in order. */
void relay_close(struct relay *relay);

/* Whether a waiter has reset, or closed without sending, or with `any_close`, closed at all. */
bool relay_client_left(const struct relay *relay, bool any_close);
/* While this is on, RELAY_WAITER_READABLE comes whenever the waiter sends. */
void relay_expect_header(struct relay *relay, bool expect);
/* Copies what the waiter has sent. `*ended`: it will send no more. */
size_t relay_peek(const struct relay *relay, char *bytes, size_t size, bool *ended);
void relay_skip(struct relay *relay, size_t size);

int relay_connect(struct relay *relay, const struct destination *destination);
/* On RELAY_CONNECTED: the backend gets these bytes ahead of the client's. */
void relay_send_first(struct relay *relay, const char *bytes, size_t size);
/* On RELAY_CONNECT_FAILED: why, as -errno. */
int relay_connect_error(const struct relay *relay);
void relay_cancel_connect(struct relay *relay);
void relay_keep_alive(const struct relay *relay, uint32_t idle_ms, uint32_t interval_ms);

struct relay_traffic {
    uint64_t from_client;
    uint64_t from_backend;
    uint64_t active; /* when the last byte came */
    bool client_spoke_last;
};

struct relay_traffic relay_traffic(const struct relay *relay);
/* In the encoding of penstock/answers.h. */
uint16_t relay_longest_answer(const struct relay *relay);
/* Turns RELAY_CHANGED on. It is off at first, so that short connections do not pay for it. */
void relay_report_changes(struct relay *relay);
/* Counts bytes that have left the sockets' own buffers as activity too. */
void relay_note_progress(struct relay *relay);

enum relay_side {
    RELAY_NEITHER,
    RELAY_CLIENT,
    RELAY_BACKEND,
};

/* The end that has sent its FIN while the other has not. */
enum relay_side relay_closed_side(const struct relay *relay);
/* Whether both ends have acknowledged all that was passed on. */
bool relay_is_acknowledged(const struct relay *relay);

/* For how many milliseconds each end has ignored retransmissions or probes; 0 if it has not. */
struct relay_silence {
    uint32_t client;
    uint32_t backend;
};

struct relay_silence relay_silence(const struct relay *relay);
/* The client has had its FIN, so relay_close() is not to reset it. */
void relay_spare_client(const struct relay *relay);

/*
 * If the client's whole stream and its FIN have been read and the backend is still open, resets
 * the client and returns true. The backend's output is then dropped, up to `most` bytes, and the
 * only event is RELAY_ABSORBED.
 */
bool relay_absorb(struct relay *relay, uint64_t most);
bool relay_backend_has_ended(const struct relay *relay);

bool relay_is_flushing(const struct relay *relay);
/* After RELAY_FLUSHING: reports the reset if the bytes have gone by now, or if `give_up`. */
void relay_check_flushed(struct relay *relay, bool give_up);

/* The numbers that a reset of the backend's connection carries. */
struct relay_backend_end {
    struct tuple tuple;
    uint32_t seq;
    uint32_t unacknowledged;
    uint32_t ack;
};

/* Needs CAP_NET_ADMIN. False if the backend's connection is not established. */
bool relay_describe_backend(struct relay *relay, struct relay_backend_end *end);
