/*
 * UDP sessions are tickets like any other, with phases of their own.
 * One has a `struct session` for as long as its datagrams pass through the daemon.
 */
#pragma once

#include "core/ticket.h"
#include "relay/udp_socket.h"

#define BUFFERED_DATAGRAMS_MAX 64
#define BUFFERED_BYTES_MAX (256 << 10)
#define ALL_BUFFERED_BYTES_MAX (32 << 20)

struct buffered {
    struct buffered *prev, *next;
    struct datagram datagram;
    unsigned char data[];
};

/* The part of a session that holds no pointer, which a successor takes over as it is. */
struct session_state {
    struct datagram_metadata metadata;
    uint32_t scope;
    uint32_t read; /* datagrams, from the listener */
    uint32_t offload_tries;
    uint32_t quiet_tries; /* of those, since its last datagram */
    uint32_t overtaken;   /* the forwarder has gone ahead of what the listener still holds */
    uint32_t replies;     /* to each request, on the relay lane; may be UNLIMITED */
    int64_t owed;
    struct relay_traffic traffic;
    uint64_t sent_at; /* these two as in `session_activity`, on the relay lane */
    uint64_t heard_at;
};

struct session {
    struct ticket *ticket;
    UT_hash_handle hh; /* by the client's tuple */
    struct session_state state;
    struct buffered *buffered;
    uint32_t buffered_count;
    size_t buffered_bytes;
    struct event *event; /* of the socket to the backend, on the relay lane */
};

#define FAILED_CLIENTS_MAX 1024

/* A client and a backend that has lately failed it. A newer one may take its place. */
struct failed_client {
    uint64_t key;
    uint64_t until;
};

struct sessions {
    struct session *by_client;
    struct inbox *inbox;
    size_t buffered_bytes;
    uint32_t generation;
    uint64_t refusals_spent_until;
    struct failed_client failed[FAILED_CLIENTS_MAX];
    bool behind; /* the last read of a listener left more */
};

struct listener;

/* Reads some of what the listener has. */
void sessions_on_readable(const struct listener *listener);
/* Ends those that need the daemon. */
void sessions_stop(struct sessions *sessions);

void session_attach(struct ticket *ticket, struct session_state state);
/* Does nothing to a ticket that has none. */
void session_detach(struct ticket *ticket);
/* Keeps a copy for later, or counts it as dropped. */
void session_buffer(struct ticket *ticket, struct datagram datagram);
/* The caller frees it. NULL if none is left. */
struct buffered *session_next_buffered(struct ticket *ticket);

/* It has got its slot. */
void session_start(struct ticket *ticket);
void session_turn_away(struct ticket *ticket, enum ending ending);
/* Sends a refused client an ICMP error, unless too many have gone out just now. */
void session_tell_refused(const struct service *service, const struct tuple *client);
