/*
 * What one daemon tells its successor, in this order: the conductor, each service with its
 * backends, the listeners, and the tickets. Times are CLOCK_MONOTONIC, which both share. Fields may
 * be appended to any record; any other change needs a new HANDOVER_FORMAT.
 */
#pragma once

#include "base/handover.h"
#include "core/conductor.h"

/* The descriptors that are not the conductor's own, or -1. */
struct handover_sockets {
    int lock;
    int control;
    int http;
    int takeover;
};

/* The conductor can carry on afterwards. */
void handover_save(struct conductor *conductor, struct handover_sockets sockets,
                   struct handover *stream);

/*
 * Touches nothing that the other daemon would notice. `config` is the one that will be applied
 * next. Returns NULL, or a static message.
 */
const char *handover_restore(struct conductor *conductor, const struct config *config,
                             struct handover *stream, struct handover_sockets *sockets);

#define HANDOVER_FORMAT 1
#define NO_BACKEND UINT32_MAX

struct conductor_record {
    uint32_t ebpf;
    uint32_t services;
    uint32_t listeners;
    uint32_t tickets;
    uint32_t lock; /* descriptors */
    uint32_t control;
    uint32_t http;
    uint32_t takeover;
};

/* What a removed service goes on with, since the successor's configuration has nothing on it. */
/* clang-format off */
#define KEPT_SETTINGS(X) \
    X(max_connection) X(max_queue) X(max_per_client) X(queue_timeout) X(connect_timeout) \
    X(abort_hold) X(absorb_timeout) X(half_closed_timeout) X(probe_after) X(abandon_on_close) \
    X(log_connections) X(lane) X(balance) X(total_multimax) X(spill_after) X(idle_timeout) \
    X(priority_aging) X(fair_share) X(session_timeout) X(replies)
/* clang-format on */

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a field
#define SETTING_FIELD(field) typeof(((struct service_config *)NULL)->field) field;

/* Followed by its totals, each as a record of its own. */
struct service_record {
    char name[CONFIG_NAME_MAX + 1];
    uint32_t index;
    uint32_t admin_state;
    uint32_t backends;
    uint32_t proving;
    uint64_t refused[REFUSAL_SLOTS];
    uint64_t refusals_logged[REFUSAL_SLOTS];
    bool has_settings;
    KEPT_SETTINGS(SETTING_FIELD)
};

/* clang-format off */
#define SERVICE_TOTALS(X) \
    X(served) X(relayed) X(abandoned) X(unanswered) X(port_retries) X(waits) X(durations) \
    X(datagrams_dropped)
/* clang-format on */

/* Followed by the parts below, and the addresses of its host name. */
struct backend_record {
    char name[CONFIG_NAME_MAX + 1];
    struct backend_key key;
    uint32_t admin_state;
    uint32_t failing;
    uint64_t served;
    uint64_t failures;
    uint64_t ramp_start;
    uint32_t answers;
    uint32_t limit; /* in force; it stays so if the backend's service is removed */
    struct udp_history udp;
    struct answer_times answer_times;
};

#define BACKEND_PARTS(X) X(health) X(advice) X(tuner)

struct listener_record {
    struct endpoint endpoint;
    struct listener_state state;
    uint32_t descriptor;
};

/* A session has the phase of a connection in its place. */
enum stored_phase {
    STORED_NONE,
    STORED_HELD,
    STORED_HANDSHAKE,
    STORED_PROXY_HEADER,
    STORED_WAITING,
    STORED_CONNECTING,
    STORED_ANSWERED,
    STORED_FORWARDED,
    STORED_DIALING,
    STORED_RELAYING,
    STORED_CONFIRMING,
    STORED_HOLDING,
    STORED_LINGERING,
    STORED_ABSORBING,
};

/* clang-format off */
#define STORED_PHASES(X) \
    X(HELD, HELD) X(HANDSHAKE, HANDSHAKE) X(PROXY_HEADER, PROXY_HEADER) X(WAITING, WAITING) \
    X(CONNECTING, CONNECTING) X(ANSWERED, ANSWERED) X(FORWARDED, FORWARDED) X(DIALING, DIALING) \
    X(RELAYING, RELAYING) X(CONFIRMING, CONFIRMING) X(HOLDING, HOLDING) X(LINGERING, LINGERING) \
    X(ABSORBING, ABSORBING)
#define STORED_UDP_PHASES(X) \
    X(UDP_WAITING, WAITING) X(UDP_FORWARDED, FORWARDED) X(UDP_RELAYING, RELAYING)
/* clang-format on */

/* Followed by its handshake, its session, its closing and its relay, those that it has. */
struct ticket_record {
    struct tuple client;
    struct tuple back; /* port 0: it has no source port */
    uint64_t arrived;
    uint64_t order;
    uint64_t timer;
    uint32_t id;
    uint32_t generation;
    uint32_t waited;
    uint32_t service;
    uint32_t director; /* positions among the service's records */
    uint32_t sorter;
    struct flow_hops hops;
    uint8_t phase;
    uint8_t probes;
    uint8_t sched_state;
    uint8_t failures;
    bool heavy, owns_place, owns_flow, counts_for_client;
    bool has_handshake, has_relay, has_share;
    uint8_t level;
    uint32_t probed_at;
    uint64_t round;
    uint64_t client_hash;
    uint32_t idle_descriptor;
    bool has_session, answer_noted, has_idle_socket;
    uint8_t padding[1];
    bool has_closing; /* as one that is CONFIRMING always has */
    uint8_t ending;
};

/* Fields that are stored as they are, and the name in the record where that differs. */
/* clang-format off */
#define TICKET_FIELDS(SAME, AS) \
    SAME(client) SAME(id) SAME(generation) SAME(probed_at) SAME(waited) SAME(hops) SAME(probes) \
    SAME(heavy) SAME(owns_place) SAME(owns_flow) SAME(counts_for_client) SAME(answer_noted) \
    SAME(has_idle_socket) SAME(ending) AS(sched.number, order) AS(sched.node.key, round) \
    AS(sched.arrived, arrived) AS(sched.client, client_hash) AS(sched.level, level) \
    AS(sched.has_share, has_share) AS(sched.state, sched_state) AS(sched.failures, failures)
/* clang-format on */

/* Followed by its state, and for each buffered datagram by a `datagram_record` and its data. */
struct session_record {
    uint32_t descriptor;
    uint32_t buffered_count;
};

struct datagram_record {
    uint32_t size;
    uint32_t fragment_size;
};

struct handshake_record {
    struct syn syn;
    struct port_history history;
    uint64_t since;
    uint64_t resend_at;
    uint32_t relay_reason;
    uint8_t resends;
    uint8_t bounces;
    uint8_t flips;
    bool port_was_used, queued;
    struct endpoint destination;
    bool has_header;
};

/* clang-format off */
#define HANDSHAKE_FIELDS(X) \
    X(syn) X(history) X(since) X(resend_at) X(relay_reason) X(resends) X(bounces) X(flips) \
    X(port_was_used) X(queued) X(destination) X(has_header)
/* clang-format on */

#define COPY_FIELD(field) to->field = from->field;
#define SAVE_AS(field, stored) to->stored = from->field;
#define RESTORE_FROM(field, stored) to->field = from->stored;
