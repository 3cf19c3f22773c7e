/* What passes between the daemon and its eBPF programs. */
#pragma once

#include <penstock/state.h>
#include <penstock/tcp.h>

#define MAC_PAIR_SIZE 12
#define LOOPBACK_IFINDEX 1
#define UDP_HEADER_SIZE 8
#define DATAGRAM_MAX 65536

/* A SYN's headers, complete enough to send it again. Its data is dropped. */
struct syn {
    struct tcp_header tcp;
    __u8 options[TCP_OPTIONS_MAX];
    __be32 ip_first_word; /* has the traffic class and the flow label */
    __u32 ifindex;
    __u8 macs[MAC_PAIR_SIZE];
    __u32 ttl;
};

/* Events in the ring buffer. All but an arrival may be lost, since the maps hold the facts. */
enum report_kind {
    REPORT_ARRIVAL,       /* the gate took a place */
    REPORT_LOST_RACE,     /* the last place went while this SYN was between the gate's programs */
    REPORT_GAVE_UP,       /* the client reset its handshake with the listener */
    REPORT_ANSWER,        /* the backend said something that is for the daemon, not the client */
    REPORT_PROBE_REQUEST, /* a packet suggests that one end has lost the connection */
    REPORT_OVERSIZE,      /* a datagram is too large for the next link */
    REPORT_CLOSED,
    REPORT_SLOW_ANSWER,
    REPORT_HALF_CLOSED, /* the client has acknowledged the backend's FIN, and sent none */
};

struct arrival {
    struct syn syn;
    __u32 service;
    __u32 heavy;
    enum relay_reason relay_reason; /* NO_RELAY_REASON: the SYN is held */
    __u32 cpu;
    __u32 time_ns; /* the low half of CLOCK_MONOTONIC */
};

/* Numbers are as on the backend's wire. */
struct answer {
    __u32 seq;
    __u32 ack;
    __u32 timestamp_echo;
    __u32 flags;
    __u32 size; /* of its data */
};

/* A translated datagram or fragment. What followed its IP header follows the report. */
struct oversize {
    __u32 size;
    __u32 segment_size; /* of each datagram's data if there are several, else 0 */
    __u32 offset;
    __u32 more;
    __u32 id;
    __be32 ip_first_word;
    __u32 ttl;
};

struct report {
    enum report_kind kind;
    __u32 ticket;
    __u32 generation;
    /* The backend's in an answer, the receiver's if oversize, else the client's. */
    struct tuple tuple;
    union {
        struct arrival arrival;
        struct answer answer;
        struct oversize oversize;
        struct flow flow;
    };
};

/* The daemon says before it sleeps which reports are worth a wake-up. */
enum wake {
    WAKE_NEVER,
    WAKE_URGENT,
    WAKE_ALWAYS,
    WAKE_NEEDLESS, /* only for a report: it can wait for the daemon's tick */
};

struct doorbell {
    enum wake wake;
    __u32 fragment_id; /* the next, for IPv4 */
    __u64 reports_lost;
};

enum chime {
    CHIME_NONE,
    CHIME_INVITED,
    CHIME_UNDER_WAY,
};

/* IEEE 802 leaves this one for local use. */
#define CHIME_ETHERTYPE 0x88b5

/* Commands run in the kernel, where a change of state can be one compare-and-swap. */
enum opcode {
    OP_NONE,
    OP_REVIEW,    /* sets `flow.plan.ticket`, and clears MARK_PROBE_REQUESTED */
    OP_LAUNCH,    /* HELD -> CONNECTING, with `flow.plan` and the hops; for UDP, -> OPEN */
    OP_RECALL,    /* CONNECTING | HELD -> HELD */
    OP_HAND_BACK, /* HELD -> LISTENER */
    OP_DROP,      /* deletes a flow that the forwarder does not carry */
    OP_GIVE_UP,   /* ANSWERED -> ABORTED */
    OP_ABORT,     /* ANSWERED | OPEN -> ABORTED */
    OP_FORGET,    /* deletes an ended flow, and the return path at `flow.plan.back` */
    OP_REROUTE,
    OP_COUNT_FLOW, /* counts an open flow toward MaxPerClient, whatever the limit */
    OP_ENTER,      /* makes a session in `flow.service`, or declines and shows the one there is */
    OP_CARRY,      /* counts `datagrams` of `flow.client.bytes` that the daemon is about to send */
    OP_OFFLOAD,    /* if only `datagrams` were passed up, or if that is UNLIMITED */
    /* These act on the count of `tuple.remote` in `flow.service`. */
    OP_TAKE_CLIENT,
    OP_COUNT_CLIENT,
    OP_RELEASE_CLIENT,
    OP_RECOUNT_CLIENT,
};

enum command_result {
    COMMAND_DONE,
    COMMAND_GONE,     /* no flow of that generation */
    COMMAND_DECLINED, /* the flow is in another state, or the client is at its limit */
    COMMAND_NO_ROOM,
};

/* The latest datagram that tc saw from a client without a session. */
struct datagram_metadata {
    __u32 datagrams;
    __u32 ifindex;
    __be32 ip_first_word;
    __u32 ttl;
    enum relay_reason relay_reason;
};

#define QUEUED_COMMANDS_MAX 128

/*
 * One run executes the commands at 1 to `queued`, which get no answer, and then the one at 0.
 * Unless its flow is gone, `flow` comes back as a copy of it.
 */
struct flow_command {
    enum opcode opcode;
    __u32 generation;
    struct tuple tuple;
    struct flow flow;
    __u32 queued;
    __u32 datagrams;
    struct datagram_metadata metadata; /* comes back from OP_ENTER */
};

/* The daemon injects packets into the loopback device, with one of these and a hop in the mark. */
enum injection {
    INJECT_FORWARD,   /* a client's SYN, to be translated like any packet of its flow */
    INJECT_SEND,      /* a finished packet, to leave by the hop */
    INJECT_HAND_BACK, /* a client's SYN, to arrive again on the hop's device */
};

#define INJECTION_SHIFT 16
#define INJECTION_HOP_MASK 0xffff
#define INJECT_BATCH 64

/* An injected frame that is small enough for `tx_batch`: any segment, and most DNS queries. */
struct tx_frame {
    __u32 mark;
    __u32 size;
    __u8 frame[248];
};
