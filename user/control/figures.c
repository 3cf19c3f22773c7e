#include "control/figures.h"

#include "base/memory.h"

#define AT(type, kind_name, field)                                                                 \
    .kind = FIGURE_##kind_name, .offset = offsetof(struct type, field),                            \
    .size = sizeof(((struct type *)0)->field)
#define CONDUCTOR(kind, field) AT(view, kind, field)
#define SERVICE(kind, field) AT(service_view, kind, field)
#define BACKEND(kind, field) AT(backend_view, kind, field)
#define PARTS(name, names, count, type)                                                            \
    .label = (name), .parts = (names), .part_count = (count), .stride = sizeof(type)
#define BY_LANE PARTS("lane", lanes, ARRAY_SIZE(lanes), uint64_t)
#define BY_REFUSAL PARTS("reason", refusal_reasons, REFUSAL_COUNT, uint64_t)
#define BY_PROTOCOL(type) PARTS("protocol", protocols, POOL_KINDS, type)
#define STATES(name, names, first)                                                                 \
    .label = (name), .parts = (names) + (first), .part_count = ARRAY_SIZE(names) - (first),        \
    .first_state = (first)

/* In the order of struct lane_counts. */
static const struct reason lanes[] = {{.name = "kernel"}, {.name = "relay"}};

const struct reason health_states[] = {
    [HEALTH_UP] = {.name = "up"},
    [HEALTH_FAILING] = {.name = "failing"},
    [HEALTH_DOWN] = {.name = "down"},
    [HEALTH_UNRESOLVED] = {.name = "unresolved"},
    [HEALTH_CHECKING] = {.name = "checking"},
};

const struct reason modes[] = {
    [MODE_AUTO] = {.name = "auto"},
    [MODE_SLEEP] = {.name = "sleep"},
    [MODE_BATCH] = {.name = "batch"},
    [MODE_POLL] = {.name = "poll"},
};

const struct reason protocols[] = {[POOL_TCP] = {.name = "tcp"}, [POOL_UDP] = {.name = "udp"}};

static bool has_fleet(const void *view)
{
    return ((const struct view *)view)->config.fleet.name;
}

static bool is_guard(const void *view)
{
    return ((const struct service_view *)view)->config.guard_count != 0;
}

static bool has_total_share(const void *view)
{
    return ((const struct service_view *)view)->total_share != UNLIMITED;
}

/* A sorter that is a budget has none. */
static bool has_address(const void *view)
{
    return config_has_address(&((const struct backend_view *)view)->config);
}

static bool has_agent(const void *view)
{
    return ((const struct backend_view *)view)->config.agent_port != 0;
}

static bool has_share(const void *view)
{
    return ((const struct backend_view *)view)->share != UNLIMITED;
}

static const struct figure conductor_rows[] = {
    {"ebpf", "ebpf", CONDUCTOR(FLAG, ebpf), "1 if eBPF is in use."},
    {NULL, "config_fallback", CONDUCTOR(FLAG, config_fallback),
     "1 while the last good configuration stands in for the file."},
    {"draining", "draining", CONDUCTOR(FLAG, draining), "1 while the conductor drains or stops."},
    {"open", "open", CONDUCTOR(GAUGE, open), "Open connections of all services."},
    {NULL, "max_connection", CONDUCTOR(LIMIT, config.max_connection),
     "The conductor's MaxConnection."},
    {"flows", "flows", CONDUCTOR(GAUGE, flows), "Entries in use in the kernel's table."},
    {"max_flows", "max_flows", CONDUCTOR(GAUGE, max_flows), "The MaxFlows in force."},
    {"events_lost", "events_lost_total", CONDUCTOR(COUNTER, events_lost),
     "Reports from the kernel that did not fit in the ring."},
    {NULL, "mode", CONDUCTOR(STATE, mode), "1 for the mode that the daemon is in.",
     STATES("mode", modes, MODE_SLEEP)},
    {"workers_busy", "workers_busy", CONDUCTOR(GAUGE, workers_busy),
     "Threads that carry relayed connections."},
    {NULL, "pool_in_use", CONDUCTOR(GAUGE, pools[0].in_use), "Tickets in use.",
     BY_PROTOCOL(struct pool_view)},
    {NULL, "pool_capacity", CONDUCTOR(GAUGE, pools[0].capacity),
     "Tickets that the pool has memory for.", BY_PROTOCOL(struct pool_view)},
    {NULL, "pool_max", CONDUCTOR(LIMIT, config.pools[0].most), "The pool's MAX.",
     BY_PROTOCOL(struct pool_size)},
    {"fleet_joined", "fleet_joined", CONDUCTOR(FLAG, fleet.joined),
     "1 while this gateway is in touch with etcd as a member.", .applies = has_fleet},
    {"fleet_members", "fleet_members", CONDUCTOR(GAUGE, fleet.members), "Members of the fleet.",
     .applies = has_fleet},
    {"fleet_silent", "fleet_silent", CONDUCTOR(GAUGE, fleet.silent),
     "Members whose lease has run out.", .applies = has_fleet},
    {"fleet_disputed", "fleet_disputed", CONDUCTOR(GAUGE, fleet.disputed),
     "Limits on which the members disagree.", .applies = has_fleet},
    {"fleet_transactions", "fleet_transactions_total", CONDUCTOR(COUNTER, fleet.transactions),
     "Transactions sent to etcd.", .applies = has_fleet},
    {"fleet_conflicts", "fleet_conflicts_total", CONDUCTOR(COUNTER, fleet.conflicts),
     "Transactions that another member's came before.", .applies = has_fleet},
};

static const struct figure service_rows[] = {
    {NULL, "draining", SERVICE(FLAG, admin_state), "1 if the service is drained or removed."},
    {NULL, "guard", SERVICE(FLAG, config.guard_count), "1 if the service is a guard."},
    {"open", "open", SERVICE(GAUGE, open), "Running and waiting connections."},
    {"running", "running", SERVICE(GAUGE, running), "Connections that have a slot."},
    {"waiting", "waiting", SERVICE(GAUGE, waiting), "Connections that wait for a slot."},
    {"closing", "closing", SERVICE(GAUGE, closing), "Ended connections that still hold a slot."},
    {NULL, "max_connection", SERVICE(LIMIT, config.max_connection), "The service's MaxConnection."},
    {NULL, "max_queue", SERVICE(LIMIT, config.max_queue), "The service's MaxQueue."},
    {NULL, "total_multimax", SERVICE(LIMIT, config.total_multimax), "The service's TotalMultiMax."},
    {NULL, "reserve", SERVICE(GAUGE, config.reserve), "The service's Reserve."},
    {"proving", "proving", SERVICE(FLAG, proving), "1 while the SYN-flood defence is on."},
    {"lanes", "lane_running", SERVICE(GAUGE, lanes.kernel), "Running connections by lane.",
     BY_LANE},
    {"served", "served_total", SERVICE(COUNTER, totals.served.kernel), "Connections served.",
     BY_LANE},
    {"abandoned", "abandoned_total", SERVICE(COUNTER, totals.abandoned), "Waiters that left."},
    {"unanswered", "unanswered_total", SERVICE(COUNTER, totals.unanswered),
     "Handshakes that the client never finished."},
    {"port_retries", "port_retries_total", SERVICE(COUNTER, totals.port_retries),
     "Connections tried again from another source port."},
    {"refused", "refused_total", SERVICE(COUNTER, refused[0]), "Connections refused.", BY_REFUSAL},
    {"peak", "peak", SERVICE(GAUGE, guard.peak), "The most connections that a guard has seen open.",
     .applies = is_guard},
    {"would_refuse", "would_refuse_total", SERVICE(COUNTER, guard.would_refuse[0]),
     "Connections that a guard admitted only because of Observe.", BY_REFUSAL, .applies = is_guard},
    {"datagrams_dropped", "datagrams_dropped_total", SERVICE(COUNTER, totals.datagrams_dropped),
     "Datagrams of UDP sessions that were not delivered."},
    {"total_share", "total_share", SERVICE(GAUGE, total_share),
     "This gateway's share of TotalMultiMax in its fleet.", .applies = has_total_share},
    {"total_stranded", "total_stranded", SERVICE(GAUGE, total_stranded),
     "The part of TotalMultiMax that silent members hold.", .applies = has_total_share},
    {"relayed", "relayed_total", SERVICE(COUNTER, totals.relayed[0]), "Connections sent by relay.",
     .rare = true, PARTS("reason", relay_reasons, RELAY_REASON_COUNT, uint64_t)},
    {"waits", "wait_seconds", SERVICE(HISTOGRAM, totals.waits), "Time from arrival to a slot."},
    {"durations", "duration_seconds", SERVICE(HISTOGRAM, totals.durations),
     "Time from the slot to the end."},
};

static const struct figure backend_rows[] = {
    {NULL, "draining", BACKEND(FLAG, admin_state), "1 if the backend is drained or removed."},
    {"running", "running", BACKEND(GAUGE, running), "Slots in use."},
    {NULL, "multimax", BACKEND(LIMIT, config.multimax), "The backend's MultiMax."},
    {"limit", "limit", BACKEND(LIMIT, limit), "The limit in force, which may be under MultiMax."},
    {"share", "share", BACKEND(GAUGE, share), "This gateway's share of MultiMax in its fleet.",
     .applies = has_share},
    {"stranded", "stranded", BACKEND(GAUGE, stranded),
     "The part of MultiMax that silent members hold.", .applies = has_share},
    {NULL, "weight", BACKEND(GAUGE, config.weight), "The backend's Weight."},
    {NULL, "failing", BACKEND(FLAG, health), "1 unless the backend is up.", .applies = has_address},
    {NULL, "health", BACKEND(STATE, health), "1 for the state that the backend is in.",
     STATES("state", health_states, HEALTH_UP), .applies = has_address},
    {NULL, "agent_percent", BACKEND(GAUGE, agent.percent),
     "The share of its Weight that its agent asks for.", .applies = has_agent},
    {"checks_failed", "checks_failed_total", BACKEND(COUNTER, checks_failed),
     "Failed health checks.", .rare = true, .applies = has_address},
    {"served", "served_total", BACKEND(COUNTER, served), "Connections served.",
     .applies = has_address},
    {"failures", "failures_total", BACKEND(COUNTER, failures), "Failed connects.", .rare = true,
     .applies = has_address},
};

const struct figure_table conductor_figures = {"penstock_", conductor_rows,
                                               ARRAY_SIZE(conductor_rows)};
const struct figure_table service_figures = {"penstock_service_", service_rows,
                                             ARRAY_SIZE(service_rows)};
const struct figure_table backend_figures = {"penstock_backend_", backend_rows,
                                             ARRAY_SIZE(backend_rows)};

size_t figure_part_count(const struct figure *figure)
{
    return figure->label ? figure->part_count : 1;
}

uint64_t figure_value(const struct figure *figure, const void *view, size_t part)
{
    const void *field = (const char *)view + figure->offset + part * figure->stride;

    if (figure->size == sizeof(bool))
        return *(const bool *)field;
    uint64_t value =
        figure->size == sizeof(uint32_t) ? *(const uint32_t *)field : *(const uint64_t *)field;

    if (figure->kind == FIGURE_STATE)
        return value == figure->first_state + part;
    return figure->kind == FIGURE_FLAG ? value != 0 : value;
}

const struct histogram *figure_histogram(const struct figure *figure, const void *view)
{
    return (const void *)((const char *)view + figure->offset);
}

bool figure_applies(const struct figure *figure, const void *view)
{
    return !figure->applies || figure->applies(view);
}

struct place_text backend_address_text(const struct backend_view *backend)
{
    struct backend_config resolved = backend->config;

    if (backend->health != HEALTH_UNRESOLVED)
        resolved.host = NULL;
    return config_backend_text(&resolved);
}
