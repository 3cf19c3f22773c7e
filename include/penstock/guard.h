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

/* Beside the service_state of the same index, which has the limits and the places. */
struct guard_state {
    enum guard_mode mode;
    __u32 has_outsider; /* a listener on its addresses is in none of the cgroups */
    __u32 open;         /* the service's places, less the claims */
    __u32 peak;
    __u64 newest; /* guard_client_mark() of the latest connection */
    __u64 admitted;
    __u64 handshake_refused_at; /* the latest time */
    __u64 cgroup_tag;           /* of the path, for the daemon */
    __u64 would_refuse[REFUSAL_SLOTS];
};

enum guard_port {
    GUARD_PORT_WILDCARD = 1,
    GUARD_PORT_ADDRESS = 2,
};

struct guard_host {
    __u64 fast_open;        /* a SYN can open a connection by itself */
    __u8 ports[PORT_COUNT]; /* indexed in host order */
    /* What `guard_addresses` has for the wildcards, IPv6 and IPv4, without hashing. 0 for none, and
     * else the service's index plus 1. */
    __u16 wildcards[PORT_COUNT][2];
};

/*
 * The places of a handshake, from its last packet until the kernel has made the connection. That
 * takes microseconds on one CPU, so each CPU has one claim. Only that CPU fills it in. Whoever
 * swaps `since` to zero owns the places.
 */
struct guard_claim {
    __u64 since; /* nanoseconds of CLOCK_MONOTONIC */
    struct tuple tuple;
    __u32 service;
    __u32 counts_for_client;
    __u64 rest_of_cache_line;
};

/* Keyed by the socket's cookie. Whoever swaps `holder` to zero gives the places back. */
struct guard_connection {
    __u64 holder; /* the cookie, shifted past GUARD_COUNTS_FOR_CLIENT: entries are reused at once */
    __u64 since;
    struct tuple tuple;
    __u32 service;
    __u32 bound_ifindex;
};

#define GUARD_COUNTS_FOR_CLIENT 1

/* A refusal that the kernel cannot answer. It goes up a ring. */
struct guard_reset {
    __u64 refused_at;
    struct tuple tuple;
    __u32 seq;
    __u32 ifindex;
};

enum guard_opcode {
    GUARD_ADOPT,         /* counts `connection`, whatever the limits */
    GUARD_RELEASE,       /* stops counting it */
    GUARD_COUNT_CLIENT,  /* counts it toward MaxPerClient too */
    GUARD_EXPIRE_CLAIMS, /* those that are too old at `now` */
};

struct guard_command {
    enum guard_opcode opcode;
    __u32 zero;
    __u64 now;
    __u64 cookie;
    struct guard_connection connection;
};
