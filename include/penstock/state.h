/* The layouts of the pinned maps. They outlive the daemon: any change needs a new STATE_FORMAT. */
#pragma once

#include <penstock/address.h>
#include <penstock/counts.h>

#define STATE_FORMAT 1

#define SERVICES_MAX 8192 /* a configuration's, and as many removed ones that still drain */
#define SERVICE_NAME_SIZE 64
#define SOCKETS_MAX 32768 /* for two configurations, in both families */
#define ACCESS_RULES_MAX (1 << 20)
#define HOPS_MAX 4096
#define PORT_COUNT 65536
#define REFUSAL_SLOTS 16

static_assert(REFUSAL_COUNT <= REFUSAL_SLOTS, "every refusal has a counter");

/* Every format begins with these fields, so that any version can unload any other's state. */
struct conductor_state {
    __u32 format;
    __u32 cookie; /* the skb priority of packets that this instance injects */
    __u64 network_namespace;
    struct places places;
};

struct service_state {
    char name[SERVICE_NAME_SIZE];
    struct places places;
    __u32 max_per_client;
    __u32 draining; /* its ports may have passed to another balancer */
    __u32 zero;
    __u32 access_set; /* which rules in `access_rules` apply; 0 for none */
    /* Why every SYN goes straight to the listener, or NO_RELAY_REASON. In a flood, the daemon
     * takes the place after accept(). */
    enum relay_reason relay_reason;
    enum relay_reason unticketed_because; /* of the latest of these */
    __u64 access_digest;                  /* of the rules in `access_set` */
    __u64 unticketed_syns;                /* passed to the listener without a place */
    __u64 refused[REFUSAL_SLOTS];
};

struct listener_state {
    __u32 service;
    __u32 socket; /* index in `sockets` */
    __u32 heavy;
};

/* Every set has a rule for the whole of each family. A new set replaces the old in one store. */
struct access_key {
    __u32 prefix_length; /* counts the bits of `set` and `ipv4` too */
    __u16 set;
    __u16 ipv4;
    struct address address;
};

enum access_verdict {
    ACCESS_DENY,
    ACCESS_ALLOW,
    ACCESS_AS_PROXY, /* passes the gate, and the client in its header is judged instead */
};

#define ACCESS_SCOPE_BITS 32

ALWAYS_INLINE struct access_key access_key_for(__u32 set, const struct address *address,
                                               __u32 length)
{
    return (struct access_key){ACCESS_SCOPE_BITS + length, (__u16)set, address_is_ipv4(address),
                               *address};
}

/* Lets the forwarder dismiss other traffic without a hash lookup. Indexed in host order. */
enum port_role {
    PORT_LISTEN = 1,
    PORT_SOURCE = 2,
    PORT_LISTEN_UDP = 4,
};

struct port_roles {
    __u8 of[PORT_COUNT];
};

enum hop_kind {
    HOP_NONE,
    HOP_ETHERNET,
    HOP_RAW_IP, /* tun, WireGuard: no link header */
    HOP_LOCAL,
};

/* Where packets leave the host. The kernel's neighbour table supplies the MAC address. */
struct next_hop {
    enum hop_kind kind;
    __u32 ifindex;
    struct address gateway; /* :: when the peer is on the link */
};

/*
 * The life of a ticket in the kernel. Each arrow is one compare-and-swap.
 *
 *   gate      -> HELD | LISTENER      the daemon owns the place, and alone moves the flow on
 *   daemon    HELD -> LISTENER        the entry goes when the daemon accepts the connection
 *   daemon    HELD <-> CONNECTING
 *   forwarder CONNECTING -> ANSWERED  the place now belongs to the forwarder
 *   forwarder ANSWERED -> OPEN
 *   either    ANSWERED | OPEN -> an ending; the winner gives the place back
 *   either    an ending -> DELETED    the winner deletes the entry
 *
 * The daemon enters a UDP session as HELD, and moves it to OPEN unless it goes by relay.
 */
enum flow_state {
    FLOW_HELD,
    FLOW_LISTENER,
    FLOW_CONNECTING,
    FLOW_ANSWERED,
    FLOW_OPEN,
    FLOW_FINISHED,
    FLOW_BACKEND_RESET,
    FLOW_CLIENT_RESET,
    FLOW_CLIENT_FULL,
    FLOW_ABORTED,
    FLOW_DELETED,
};

ALWAYS_INLINE bool flow_is_live(enum flow_state state)
{
    return state == FLOW_ANSWERED || state == FLOW_OPEN;
}

ALWAYS_INLINE bool flow_has_ended(enum flow_state state)
{
    return state >= FLOW_FINISHED;
}

/* The backend's marks are the client's, shifted left by one. */
enum flow_mark {
    MARK_FIN_SEEN = 1 << 0,
    MARK_FIN_ACKED = 1 << 2,
    MARK_OPENED = 1 << 4,
    MARK_CLIENT_COUNTED = 1 << 5,
    MARK_PROBE_REQUESTED = 1 << 6,
    MARK_CLIENT_CLOSED_FIRST = 1 << 7, /* so the backend keeps no TIME_WAIT */
};

/*
 * When the backend still has this port in TIME_WAIT, it accepts only a higher sequence number or
 * timestamp. If the client's is lower, the flow adds 2^31 to it, by flipping the top bit.
 */
enum flow_flip {
    FLIP_SEQUENCE = 1,
    FLIP_TIMESTAMP = 2,
};

#define TOP_BIT 0x80000000U

ALWAYS_INLINE __u32 flipped(__u32 number, __u32 flips, enum flow_flip which)
{
    return flips & which ? number ^ TOP_BIT : number;
}

ALWAYS_INLINE bool serial_after(__u32 a, __u32 b)
{
    return (__s32)(a - b) > 0;
}

/* One end of a flow. Sequence numbers are as that end sends them, before any flip. */
struct side {
    __u64 bytes; /* acknowledged by the other end */
    __u32 acked; /* by the other end */
    __u32 next;  /* the end of what was sent without a gap */
    __u32 sent;  /* the highest end */
    __u32 fin;   /* the end of the FIN */
    __u32 heard; /* CLOCK_MONOTONIC >> HEARD_SHIFT */
    __be16 window;
    __u16 hop;
};

#define HEARD_SHIFT 20

/* What the daemon decided for a flow. */
struct flow_plan {
    struct tuple back; /* as the backend's packets arrive */
    __u32 ticket;
    __u32 arrived;  /* seconds of CLOCK_MONOTONIC */
    __u32 director; /* tags, by which the next daemon finds the two backends */
    __u32 sorter;
    union {
        __u16 mss;
        __u16 replies; /* of a session */
    };
    __u16 flips;
    __u16 heavy;
    __u16 to_sorter; /* `back` leads to the sorter, not the director */
};

#define REPLIES_UNCOUNTED 0xffff

/* The bits of a session's `passed_up`. */
#define OFFLOADED 1
#define PASSED_UP_ONE 2

/* A TCP connection or a UDP session, keyed by the client's tuple. */
struct flow {
    enum flow_state state;
    __u32 generation;
    __u32 marks;
    __u32 service;
    union {
        __u32 isn;
        __u32 passed_up; /* counts the datagrams that were passed up to the daemon */
    };
    union {
        __u32 fin_timestamp; /* on the client's FIN, or 0 */
        __s32 owed;          /* replies */
    };
    __u32 active; /* like `heard`, for the last new data in either direction */
    __u8 client_spoke_last;
    __u8 zero;
    __u16 longest_answer; /* see answers.h */
    struct side client;
    struct side backend;
    struct flow_plan plan;
};

/* Whether the flow has ended in a way that its backend may not have noticed. */
ALWAYS_INLINE bool flow_was_cut_short(const struct flow *flow)
{
    return flow->marks & MARK_OPENED &&
           (flow->state == FLOW_CLIENT_RESET || flow->state == FLOW_ABORTED);
}

/* Its FIN has come, with no gap before it. A spoofed FIN almost always has one. */
ALWAYS_INLINE bool flow_end_has_closed(const struct flow *flow, bool backend)
{
    const struct side *side = backend ? &flow->backend : &flow->client;
    __u32 marks = READ_ONCE(flow->marks) >> backend;

    return marks & MARK_FIN_SEEN && (marks & MARK_FIN_ACKED || side->fin == side->next);
}

/*
 * The client's stream is whole and ended, and the backend's is not. A reset could tell the backend
 * nothing new, and would hide when it stops working, so the client's is not passed on.
 */
ALWAYS_INLINE bool flow_only_client_closed(const struct flow *flow)
{
    return flow->marks & MARK_OPENED && flow_end_has_closed(flow, false) &&
           !flow_end_has_closed(flow, true);
}

/* Keyed by the backend's tuple. It may outlive its flow; the generations then differ. */
struct return_path {
    struct tuple client;
    __u32 generation;
    __u32 ticket;
};
