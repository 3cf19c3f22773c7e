/* The layouts of the maps behind guards. They are pinned too, and belong to STATE_FORMAT. */
#pragma once

#include <penstock/state.h>

#define GUARD_LISTENERS_MAX 65536
#define NS_PER_MS 1000000ULL

/* The reset of a refused handshake is sent within the first time or never. Until the second has
 * passed, the handshake gets no place, so that a late reset cannot hit an admitted connection. */
#define GUARD_RESET_WITHIN_NS (2000 * NS_PER_MS)
#define GUARD_REFUSED_FOR_NS (3000 * NS_PER_MS)

enum guard_mode {
    GUARD_STARTING, /* only counts, until the older connections have been found */
    GUARD_OBSERVING,
    GUARD_ENFORCING,
};

/* The service_state of the same index has the limits and the places. */
struct guard_state {
    enum guard_mode mode;
    __u32 has_unguarded_listener; /* a listener on its addresses is in none of the cgroups */
    __u32 open;                   /* the service's places, less those of pending connections */
    __u32 peak;
    __u64 newest; /* guard_client_tag() of the latest connection */
    __u64 admitted;
    __u64 handshake_refused_at; /* the latest time */
    __u64 cgroup_tag;           /* a hash of its cgroup's path, for the daemon */
    __u64 would_refuse[REFUSAL_SLOTS];
};

enum guard_port {
    GUARD_PORT_WILDCARD = 1,
    GUARD_PORT_ADDRESS = 2,
};

struct guard_host {
    __u64 fast_open;        /* TCP Fast Open is on for servers, so a SYN alone can connect */
    __u8 ports[PORT_COUNT]; /* flags of enum guard_port, by port in host order */
    /* What `guard_addresses` has for the wildcards, IPv6 and IPv4, without hashing. 0 for none, and
     * else the service's index plus 1. */
    __u16 wildcards[PORT_COUNT][2];
};

/*
 * A pending connection: it has its places from the handshake's last packet, and the kernel has yet
 * to make its socket. That takes microseconds on one CPU, so the map `guard_claims` has one entry
 * for each CPU. Only that CPU fills it in. Whoever swaps `since` to zero owns the places.
 */
struct guard_pending {
    __u64 since; /* nanoseconds of CLOCK_MONOTONIC */
    struct tuple tuple;
    __u32 service;
    __u32 counts_for_client;
    __u64 padding; /* to a cache line */
};

/* Keyed by the socket's cookie. Whoever swaps `owner` to zero gives the places back. */
struct guard_connection {
    __u64 owner; /* cookie << 1 | GUARD_COUNTS_FOR_CLIENT: a deleted entry is reused at once */
    __u64 since;
    struct tuple tuple;
    __u32 service;
    __u32 bound_ifindex;
};

#define GUARD_COUNTS_FOR_CLIENT 1

/* Asks the daemon to reset a refused handshake, which a cgroup program cannot do. */
struct guard_reset {
    __u64 refused_at;
    struct tuple tuple;
    __u32 seq;
    __u32 ifindex;
};

enum guard_opcode {
    GUARD_ADOPT,          /* counts `connection`, whatever the limits */
    GUARD_RELEASE,        /* stops counting it */
    GUARD_COUNT_CLIENT,   /* counts it toward MaxPerClient too */
    GUARD_EXPIRE_PENDING, /* those that are too old at `now` */
};

struct guard_command {
    enum guard_opcode opcode;
    __u32 zero;
    __u64 now;
    __u64 cookie;
    struct guard_connection connection;
};
