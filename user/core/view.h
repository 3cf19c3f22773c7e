/* Copies of the conductor's state, for the control thread to render at its leisure. */
#pragma once

#include <penstock/endings.h>
#include <penstock/reasons.h>

#include "base/histogram.h"
#include "config/config.h"
#include "fleet/fleet.h"
#include "health/replies.h"

/* A removed service or backend is shown until its last connection has ended. */
enum admin_state {
    ADMIN_ACTIVE,
    ADMIN_DRAINING,
    ADMIN_REMOVED,
};

struct lane_counts {
    uint64_t kernel;
    uint64_t relay;
};

struct service_totals {
    struct lane_counts served;
    uint64_t relayed[RELAY_REASON_COUNT];
    uint64_t abandoned;
    uint64_t unanswered;
    uint64_t port_retries;
    uint64_t datagrams_dropped;
    struct histogram waits;     /* from arrival to a slot, of connections that got one */
    struct histogram durations; /* from the slot to the end */
};

enum health_status {
    HEALTH_UP,
    HEALTH_FAILING, /* its last connection failed, and it gets only trials */
    HEALTH_DOWN,    /* by its checks or its agent */
    HEALTH_UNRESOLVED,
    HEALTH_CHECKING, /* its check has had no result yet */
};

/* Of the configurations in a view, only what has no pointer is valid, and the lists. */
/* A host name has a view for each of its addresses, all under its name. */
struct backend_view {
    struct backend_config config;
    enum admin_state admin_state;
    enum relay_reason
        relay_reason; /* that the next connection would take; NO_RELAY_REASON for the kernel lane */
    bool sorter;
    enum health_status health;
    char health_detail[HEALTH_DETAIL_SIZE]; /* why the last check failed; printable ASCII */
    struct agent_advice agent;
    uint32_t limit;    /* MultiMax as in force: after SlowStart, the agent and `auto` */
    uint32_t share;    /* this gateway's part of MultiMax; UNLIMITED without a fleet */
    uint32_t stranded; /* with silent members */
    uint64_t checks_failed;
    uint32_t running;
    uint64_t served;
    uint64_t failures;
};

struct guard_view {
    uint32_t peak;                        /* of open connections */
    uint64_t would_refuse[REFUSAL_COUNT]; /* admitted only because of Observe */
};

struct service_view {
    struct service_config config;
    enum admin_state admin_state;
    bool proving;
    uint32_t open;
    uint32_t running;
    uint32_t waiting;
    uint32_t closing;
    struct lane_counts lanes;
    uint64_t refused[REFUSAL_COUNT];
    struct service_totals totals;
    struct guard_view guard;
    uint32_t total_share; /* this gateway's part of TotalMultiMax; UNLIMITED without a fleet */
    uint32_t total_stranded;
    struct backend_view *backends;
    size_t backend_count;
};

struct pool_view {
    uint32_t in_use;
    uint32_t capacity;
};

struct view {
    struct config config;
    bool ebpf;
    const char *ebpf_error;   /* why not, or NULL */
    const char *config_error; /* why the last good configuration is in force, or NULL */
    bool config_fallback;     /* whether it is */
    bool draining;            /* also while it stops */
    uint32_t open;
    uint32_t max_flows; /* in force, which may not be the configured value */
    uint32_t flows;
    uint64_t events_lost;
    uint64_t uptime_ms;
    enum mode mode; /* that it is in now */
    uint32_t workers_busy;
    struct pool_view pools[POOL_KINDS];
    struct fleet_view fleet;
    struct service_view *services;
    size_t service_count;
};

void view_free(struct view *view);

enum connection_state {
    CONNECTION_HANDSHAKE,
    CONNECTION_WAITING,
    CONNECTION_CONNECTING,
    CONNECTION_RUNNING,
    CONNECTION_CLIENT_CLOSED,
    CONNECTION_BACKEND_CLOSED,
    CONNECTION_ABSORBING,
    CONNECTION_CLOSING,
};

struct connection_view {
    uint64_t id; /* below 2^53, and not soon used again */
    char service[CONFIG_NAME_MAX + 1];
    char backend[CONFIG_NAME_MAX + 1]; /* empty while it has none */
    struct endpoint client;
    struct endpoint listen;
    struct endpoint backend_address; /* port 0 while it has none */
    enum connection_state state;
    enum lane lane; /* LANE_AUTO while that is undecided */
    bool heavy;
    bool udp;
    uint64_t age_ms;
    uint64_t idle_ms; /* since the last data in either direction */
    uint64_t bytes_from_client;
    uint64_t bytes_to_client;
};

/* What is left zero matches everything. */
struct connection_filter {
    const char *target; /* conductor, SERVICE or SERVICE/BACKEND */
    const struct prefix *client;
    __be16 client_port;
    uint64_t id;
};

#define CONNECTION_PAGE_SIZE 256

/* A page may be short or even empty before the end, so that no request takes the scheduler long. */
struct connection_page {
    uint32_t cursor; /* in: 0 at first, then as it came out; out: 0 at the end */
    size_t count;
    struct connection_view at[CONNECTION_PAGE_SIZE];
};

#define NOTICE_SIZE 256

/* One entry of the event stream. */
struct event_record {
    uint64_t unix_ms;
    const char *topic; /* a static string; NULL when a connection has ended */
    bool for_the_log;
    union {
        struct {
            char target[2 * (CONFIG_NAME_MAX + 1)];
            char text[NOTICE_SIZE]; /* the log line is "TARGET: TEXT", or TEXT for the conductor */
        } notice;
        struct {
            struct connection_view connection;
            enum ending ending;
            enum refusal refusal; /* with ENDING_REFUSED */
            uint64_t wait_ms;
            uint64_t duration_ms;
        } end;
    };
};
