/* The inside of a relay, for the files of this folder. */
#pragma once

#include <sys/ioctl.h>

#include "relay/relay.h"

enum relay_stage {
    STAGE_WAITING,
    STAGE_CONNECTING,
    STAGE_JOINED,
    STAGE_FLUSHING,
    STAGE_GREETING,
};

struct relay_end {
    struct pump_end socket;
    struct pump outflow; /* what this end sends */
    struct relay *relay;
    uint32_t seat; /* with the carrier that watches it, or 0 */
};

/* workers.h says which thread may touch what. */
struct relay {
    struct relay_end client;
    struct relay_end backend;
    struct relays *relays;
    void *owner;
    struct worker *worker; /* NULL while it is at home */
    struct relay **queue;  /* the one that it lies in between two threads, or NULL */
    struct relay *prev, *next;
    uint64_t last_window; /* in which its carrier counted it as active */
    _Atomic uint64_t active;
    atomic_bool client_spoke_last;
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

/* `which` is SIOCINQ, SIOCOUTQ or SIOCOUTQNSD. */
static inline int relay_end_queued(const struct relay_end *end, unsigned long which)
{
    int bytes = 0;

    ioctl(end->socket.fd, which, &bytes);
    return bytes;
}
