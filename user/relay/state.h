/* The inside of a relay, for the files of this folder. */
#pragma once

#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "relay/relay.h"

enum relay_stage {
    STAGE_WAITING,
    STAGE_CONNECTING,
    STAGE_JOINED,
    STAGE_FLUSHING,
    STAGE_PROXY_HEADER,
    STAGE_ABSORBING,
};

struct relay_end {
    struct pump_end socket;
    struct pump outflow; /* what this end sends */
    struct relay *relay;
    int last_queued; /* for a Unix socket, at the last relay_note_progress() */
    uint32_t watch;  /* its index in the I/O loop that watches it, or 0 */
};

/* workers.h says which thread may touch what. */
struct relay {
    struct relay_end client;
    struct relay_end backend;
    struct relays *relays;
    void *owner;
    struct worker *worker; /* NULL while the main thread has it */
    struct relay **queue;  /* the one that it is in between two threads, or NULL */
    struct relay *prev, *next;
    uint64_t last_window;  /* in which its I/O loop counted it as active */
    uint64_t absorb_until; /* the backend's `bytes` */
    _Atomic uint64_t active;
    _Atomic uint16_t longest_answer; /* see answers.h */
    atomic_bool client_spoke_last;
    atomic_bool client_closed; /* and its FIN has been passed on */
    atomic_bool backend_closed;
    atomic_bool changed;
    atomic_bool reports_changes;
    bool holds_acks; /* to the backend, until it has the first bytes and has answered */
    bool finished;
    enum relay_stage stage;
    int connect_error;
};

struct relay *relay_new(struct relays *relays, void *owner);

static inline bool relay_is_broken(const struct relay *relay)
{
    return relay->client.socket.broken || relay->backend.socket.broken;
}

/* Whether RELAY_CHANGED is due. */
static inline bool relay_has_change(const struct relay *relay)
{
    return relay->changed && relay->reports_changes;
}

/* Zero for a Unix socket. */
static inline struct tcp_info relay_end_info(const struct relay_end *end)
{
    struct tcp_info info = {};
    socklen_t size = sizeof(info);

    getsockopt(end->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

/* `which` is SIOCINQ, SIOCOUTQ or SIOCOUTQNSD. */
static inline int relay_end_queued(const struct relay_end *end, unsigned long which)
{
    int bytes = 0;

    ioctl(end->socket.fd, which, &bytes);
    return bytes;
}
