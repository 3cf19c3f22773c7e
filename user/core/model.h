/* What the daemon holds while it runs. One thread owns all of it. */
#pragma once

#include <event2/event.h>
#include <uthash.h>
#include <utlist.h>

#include <penstock/closing.h>

#include "base/loop.h"
#include "core/event_queue.h"
#include "core/perch.h"
#include "core/pool.h"
#include "core/udp_state.h"
#include "core/view.h"
#include "datapath/inject.h"
#include "datapath/port_pool.h"
#include "datapath/topology.h"
#include "fleet/share.h"
#include "health/state.h"
#include "net/conntrack.h"
#include "relay/relay.h"
#include "sched/answer_time.h"
#include "sched/scheduler.h"
#include "sched/tuner.h"
#include "sched/wait_mode.h"

/* One of the addresses that connections to a backend come from. */
struct source {
    struct address address;
    struct route route;
    struct port_pool *pool; /* NULL unless the kernel lane can use it */
};

struct nat_check {
    bool translated; /* by a NAT rule */
    uint32_t firewall_epoch;
    uint64_t due; /* 0 before the first */
};

/* How a backend is reached. Worked out on first use, and again after the network changes. */
struct path {
    struct source *sources;
    size_t source_count;
    size_t turn;
    enum relay_reason relay_reason;
    bool binds; /* the kernel would choose another source */
    bool loops; /* it is the backend's own service */
    uint32_t epoch;
    struct nat_check nat_checks[POOL_KINDS];
    uint64_t answered_at;   /* the last connect that is known to have worked */
    uint64_t blocked_until; /* the kernel lane does not get through */
    uint64_t witness_due;
};

#define HOST_ADDRESSES_MAX 256

/* The addresses of a host name. */
struct host_answer {
    struct address *addresses;
    uint32_t count;
    uint32_t changes;
};

/* One with a host name takes no connections itself: it is the `parent` of one for each address. */
struct backend {
    struct sched_backend sched;
    struct backend_key key;
    UT_hash_handle hh; /* in the service's `roster` */
    struct backend_config config;
    struct service *service;
    enum admin_state admin_state;
    uint32_t position;
    uint32_t index; /* in `backends`, unless it has a parent */
    struct backend *parent;
    struct host_answer answer;
    struct lookup *lookup;

    struct fitness fitness;
    struct evidence evidence;
    struct agent_advice advice;
    struct probe *check;
    struct probe *agent;
    bool check_has_slot;

    struct share share;
    struct tuner tuner;
    uint32_t slots_on_trial;
    uint64_t ramp_start; /* 0: SlowStart is over */
    struct timer timer;  /* for those two */

    struct path path;
    struct udp_history udp;
    struct answer_times answer_times; /* over TCP */
    uint64_t served;
    uint64_t failures;
    uint64_t quiet_until; /* for the log */
    bool failure_logged;
    bool was_draining;  /* while a configuration is being matched */
    uint32_t packed_as; /* while it is being handed over */
};

struct listener {
    struct conductor *conductor;
    struct service *service;
    struct endpoint endpoint;
    UT_hash_handle hh;
    struct listener_state state;
    int fd;
    struct event *event; /* NULL until this daemon accepts from it */
    struct timer resume;
    bool listening;
    bool beside; /* bound while another of ours overlapped it */
    bool wanted;
};

struct flood_guard {
    struct timer timer;
    struct opening *unanswered; /* oldest first */
    uint32_t unanswered_count;
    bool proving;
    uint64_t refusals_seen;
    uint64_t filled_at; /* when arrivals last took every place */
    uint64_t refusals_when_filled;
    uint64_t window_end;
    uint64_t syns_at_window_start;
    uint64_t proven_in_window;
};

/* Connections whose backend has closed and whose client is silent, until their slots are wanted. */
struct half_closed {
    struct ticket *tickets; /* oldest first */
    struct timer timer;
    uint64_t refusals_seen;
    uint32_t timeout; /* as last published */
};

struct service {
    struct conductor *conductor;
    const struct service_config *config;
    struct service_config stand_in; /* serves as `config` while the configuration has none */
    struct service_state *state;
    uint32_t index; /* of `state` */
    enum admin_state admin_state;
    struct sched_service sched;
    struct service_share share;
    struct backend **backends; /* as in `config`: the directors, then the sorters */
    size_t backend_count;
    size_t active_count;    /* those, and the addresses of host names */
    struct probe *starved;  /* checks that wait for a slot, longest first */
    struct backend *roster; /* all of them, and removed ones that still have connections */
    struct opening *openings;
    struct flood_guard flood;
    struct half_closed half_closed;
    struct timer rest_timer;
    bool counts_clients;
    bool has_waiters;
    bool unsettled;
    struct service *next_unsettled;

    uint64_t udp_heard_at; /* the latest of its backends' */
    uint32_t session_count;
    uint32_t handshaking; /* tickets that the scheduler has not seen yet */
    uint32_t closing;     /* slots of connections that have ended */
    struct lane_counts running;
    struct service_totals totals;
    uint64_t refusals_logged[REFUSAL_COUNT];
    uint64_t quiet_until[REFUSAL_COUNT];
};

/*
 *            +-> CONNECTING -> ANSWERED -> FORWARDED -+
 *   HELD <---+                                        +-> (ABSORBING) -> CONFIRMING -> HOLDING
 *     +-> HANDSHAKE -> (GREETING) -> WAITING <-> DIALING -> RELAYING -+
 *
 * From any phase a ticket may go to LINGERING or FREE.
 */
enum phase {
    PHASE_FREE,
    PHASE_HELD,       /* waiting, with the daemon holding its SYN */
    PHASE_HANDSHAKE,  /* with the listener */
    PHASE_GREETING,   /* accepted, and owes a PROXY header */
    PHASE_WAITING,    /* accepted */
    PHASE_CONNECTING, /* the SYN has gone to a backend */
    PHASE_ANSWERED,   /* the backend has answered, and the client not yet */
    PHASE_FORWARDED,
    PHASE_DIALING,
    PHASE_RELAYING,
    PHASE_CONFIRMING, /* reset, and keeps its slot until the backend is known to agree */
    PHASE_HOLDING,    /* AbortHold */
    PHASE_LINGERING,  /* holds nothing but its flow, for retransmissions */
    PHASE_ABSORBING,  /* its client has closed and gone, and its backend has not */
};

/* What a ticket needs only until its connection is established. */
struct opening {
    struct ticket *ticket;
    struct opening *prev, *next;
    struct opening *prev_unanswered, *next_unanswered;
    UT_hash_handle hh; /* in the conductor's `handshakes` */
    struct syn syn;
    uint64_t since; /* the start of the handshake or the connect that is under way */
    uint64_t resend_at;
    struct port_history history; /* of the port being tried */
    struct endpoint destination; /* from its PROXY header */
    enum relay_reason relay_reason;
    int witness;
    bool has_witness;
    uint8_t resends;
    uint8_t bounces;
    uint8_t flips;
    bool greeted; /* it has sent a PROXY header */
    bool port_in_doubt;
    bool queued; /* it has had to wait */
};

struct ticket {
    struct sched_ticket sched;
    struct timer timer;
    struct service *service;
    struct tuple client; /* after a PROXY header, the remote end is the one that it names */
    union {
        struct opening *opening;
        struct session *session; /* in place of that, for UDP */
        struct closing *closing; /* while ABSORBING, CONFIRMING or HOLDING */
        struct ticket *next;     /* while LINGERING or FREE */
    };
    struct ticket *prev_half_closed, *next_half_closed;
    struct relay *relay;
    struct port_pool *pool; /* on the kernel lane */
    union {
        uint32_t probed_at;
        uint32_t unanswered_since; /* of a running session; 0: it is not */
        int resting_fd;            /* keeps a relayed session's port from others */
    };
    uint32_t waited; /* until it last got a slot */
    uint32_t id;
    uint32_t generation;
    uint16_t port;
    uint16_t client_hop;
    uint16_t backend_hop;
    uint8_t phase;
    uint8_t probes;
    uint8_t ending;
    uint8_t refusal;
    bool heavy : 1;
    bool owns_place : 1;
    bool owns_flow : 1; /* in a state that the forwarder does not carry */
    bool counts_for_client : 1;
    bool answer_noted : 1; /* of a session */
    bool has_resting_fd : 1;
    bool sampled : 1;       /* a session that is left to run its full SessionTimeout */
    bool rests_briefly : 1; /* a session's port */
};

/* A paced walk over all tickets. */
struct sweep {
    struct timer timer;
    uint32_t position;
    uint32_t walks; /* begun */
    unsigned tasks;
    unsigned wanted; /* for the next walk */
    struct host_addresses departed;
    uint64_t reports_lost;
};

/* Work that the control thread has asked for. It runs between two turns of the loop. */
struct errand {
    void (*run)(void *context);
    void *context;
    struct main_loop *loop; /* while it runs; nothing is then reaped, and a stop waits */
    size_t spent_us;        /* since its last breath */
};

struct conductor {
    const struct instance *instance;
    struct config *config; /* NULL until the first has been applied */
    struct loop loop;
    uint64_t started;
    _Atomic uint64_t last_tick;

    struct programs programs;
    struct conductor_state *state; /* the maps', or plain memory without eBPF */
    struct service_state *service_states;
    struct ring_buffer *ring;
    unsigned reports_drained;
    bool discarding_reports;
    bool ebpf;
    struct wait_mode pace;
    struct perch perch;
    uint64_t events; /* reports, accepts and datagrams so far */
    struct topology topology;
    struct injector injector;
    struct conntrack conntrack;
    struct port_supply ports;
    struct port_pool *pools;
    struct relays relays;
    struct client_count *client_counts; /* without eBPF */

    struct service **services;                /* as in `config` */
    struct service *service_at[SERVICES_MAX]; /* by index; removed ones too */
    uint32_t next_index;
    unsigned descriptors; /* for listeners and relays */
    struct listener *listeners;
    struct service *unsettled;
    uint32_t services_with_waiters;
    uint32_t confirming;
    uint64_t last_reset_at; /* of those */
    uint32_t probes;
    int32_t reserve_drift; /* as of the last tick */
    struct tickets tickets;
    struct sessions sessions;
    struct opening *handshakes; /* by the client's tuple */
    struct guards *guards;
    struct sweep sweep;
    struct errand errand;
    struct event_queue event_queue;
    bool in_fleet;
    bool has_removed; /* services or backends that are not yet freed */
    bool serving;     /* the first configuration is in place */
    atomic_bool draining;
    atomic_bool stopping;
};
