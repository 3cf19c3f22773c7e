#include "core/checks.h"

#include <sys/param.h>
#include <utlist.h>

#include "core/backend_set.h"
#include "core/capacity.h"
#include "health/check.h"

/* Clients are waiting for a first result that the gateway was unable to get. */
#define FIRST_RETRY_MS 100
#define LOOKUP_RETRY_MS 1000
#define AGENT_JITTER_PERCENT 10

static struct monitor_target target_of(struct backend *backend)
{
    struct monitor_target target = {.lacks_route = path_lacks_route(backend)};

    target.lacks_source = !path_destination(backend, &target.destination);
    return target;
}

static bool needs_slot(const struct backend_config *config)
{
    return config->check.kind != CHECK_TCP && check_uses_own_port(config);
}

static uint32_t interval_of(const struct backend *backend)
{
    const struct backend_config *config = &backend->config;

    return backend->health.down && config->check_down_interval ? config->check_down_interval
                                                               : config->check_interval;
}

static void set_starved(struct backend *backend, bool starved)
{
    struct service *service = backend->service;

    if (starved == check_awaits_slot(backend))
        return;
    if (starved) {
        DL_APPEND2(service->starved, backend, prev_starved, next_starved);
    } else {
        DL_DELETE2(service->starved, backend, prev_starved, next_starved);
        backend->prev_starved = NULL;
    }
    service_mark_dirty(service);
}

/* By the configured limit, which is what the backend can take. A lower one may be in force. */
static bool has_room(const struct backend *backend)
{
    const struct sched_group *group = backend->sched.group;

    return backend->sched.running <
               MIN(backend->config.multimax, share_cap(backend->service, &backend->share)) &&
           group->running < group->total_limit;
}

static void note_fullness(struct backend *backend, bool full)
{
    uint64_t now = backend->service->loop->now;

    backend->full_since = full ? backend->full_since ?: now : 0;
    if (!full)
        backend->stall.walk = 0;
    else if (now - backend->full_since >= backend->config.check_stall)
        health_look_for_hang(backend);
    set_starved(backend, full && needs_slot(&backend->config));
}

static void begin_on_slot(struct backend *backend)
{
    note_fullness(backend, false);
    backend->check_has_slot = true;
    group_add_running(&backend->sched, +1);
    check_start(backend->check, target_of(backend), &backend->config);
}

static void release_slot(struct backend *backend)
{
    if (!backend->check_has_slot)
        return;
    backend->check_has_slot = false;
    group_add_running(&backend->sched, -1);
    service_mark_dirty(backend->service);
}

/* A DNS server that gets no TCP from its clients need not take any from the gateway. */
static bool takes_tcp(const struct backend *backend)
{
    const struct service_config *service = backend->service->config;

    for (size_t i = 0; i < service->listen_count; i++)
        if (!service->listens[i].udp)
            return true;
    return backend->config.check.kind == CHECK_HTTP;
}

static void on_check_due(struct monitor *monitor)
{
    struct backend *backend = monitor->owner;
    bool full = check_uses_own_port(&backend->config) && !has_room(backend);

    note_fullness(backend, full);
    if (!needs_slot(&backend->config)) {
        check_start(monitor, target_of(backend), &backend->config);
    } else if (!full) {
        begin_on_slot(backend);
    } else if (takes_tcp(backend)) {
        check_start_handshake(monitor, target_of(backend), &backend->config);
    } else {
        backend->health.too_full = health_awaits_check(backend);
        monitor_due_in(monitor, interval_of(backend), 0);
    }
}

static void on_check_result(struct monitor *monitor, enum monitor_outcome outcome,
                            const char *fault)
{
    struct backend *backend = monitor->owner;
    struct health *health = &backend->health;
    char text[HEALTH_DETAIL_SIZE];
    /* A full accept queue drops SYNs, but a backend that has taken a client meanwhile is only busy.
     */
    bool was_busy =
        check_uses_own_port(&backend->config) && health->connects.succeeded_at > monitor->began;

    if (outcome == MONITOR_SKIPPED && !health->down)
        snprintf(health->detail, sizeof(health->detail), "the gateway cannot check: %s", fault);
    if (outcome == MONITOR_SKIPPED || (outcome == MONITOR_IGNORED && was_busy))
        return;
    if (outcome == MONITOR_ANSWERED)
        fault = check_fault(monitor, &backend->config, text);
    /* A hung process's kernel still answers SYNs. */
    if (check_awaits_slot(backend) || (health->hung && backend->full_since))
        health_handshake_checked(backend, fault);
    else
        health_checked(backend, fault,
                       outcome == MONITOR_ANSWERED || outcome == MONITOR_UNANSWERED);
}

static void hurry_if_room(const struct backend *backend)
{
    if (backend && check_awaits_slot(backend) && has_room(backend))
        monitor_due_within(backend->check, 0);
}

static void on_check_over(struct monitor *monitor)
{
    struct backend *backend = monitor->owner;
    bool urgent = health_awaits_check(backend) && !backend->health.too_full;

    release_slot(backend);
    monitor_due_in(monitor, MIN(interval_of(backend), urgent ? FIRST_RETRY_MS : UINT32_MAX),
                   backend->config.check_jitter);
    hurry_if_room(backend);
    hurry_if_room(backend->service->starved);
}

void check_offer_slot(struct backend *backend)
{
    struct service *service = backend ? backend->service : NULL;

    if (!service || !service->starved)
        return;

    /* Under TotalMultiMax, any director's slot will do. The others get their turn at the next. */
    struct backend *first =
        check_awaits_slot(backend) && has_room(backend) ? backend : service->starved;

    if (has_room(first)) {
        begin_on_slot(first);
    } else {
        set_starved(first, false);
        set_starved(first, true);
    }
}

static void configure_check(struct backend *backend, bool in_use)
{
    static const struct monitor_handlers handlers = {on_check_due, on_check_result, on_check_over};
    struct health *health = &backend->health;
    bool wanted =
        in_use && backend->config.check.kind != CHECK_NONE && config_has_address(&backend->config);
    uint32_t method = wanted ? check_method(&backend->config) : 0;

    /* What another check found does not vouch for the backend. */
    if (health->method && health->method != method) {
        health->checked = health->too_full = false;
        set_starved(backend, false);
        release_slot(backend);
        monitor_free(backend->check);
        backend->check = NULL;
        backend->full_since = 0;
    }
    health->method = method;
    if (wanted && backend->check) {
        monitor_due_within(backend->check, interval_of(backend));
        hurry_if_room(backend);
    } else if (wanted) {
        backend->check =
            monitor_new(backend->service->loop, &handlers, backend, interval_of(backend));
    }
    if (backend->config.check.kind == CHECK_NONE && !backend_is_host_name(backend))
        *health =
            (struct health){.checks_failed = health->checks_failed, .connects = health->connects};
}

static void on_agent_due(struct monitor *monitor)
{
    struct backend *backend = monitor->owner;

    check_start_agent(monitor, target_of(backend), &backend->config);
}

/* An agent that does not answer says nothing about the backend: that is what checks are for. */
static void on_agent_result(struct monitor *monitor, enum monitor_outcome outcome, const char *)
{
    static const char *const modes[] = {
        [AGENT_READY] = "ready", [AGENT_DRAIN] = "drain", [AGENT_MAINT] = "maint"};
    struct backend *backend = monitor->owner;
    struct agent_advice before = backend->advice;

    if (outcome != MONITOR_ANSWERED)
        return;
    agent_reply_apply(monitor->reply.line, monitor->reply.size, &backend->advice);
    if (backend->advice.mode != before.mode)
        backend_announce(backend, "its agent says %s", modes[backend->advice.mode]);
    if (backend->advice.down != before.down) {
        backend_announce(backend, "its agent says %s", backend->advice.down ? "down" : "up");
        health_changed(backend);
    }
    capacity_publish(backend);
}

static void on_agent_over(struct monitor *monitor)
{
    const struct backend *backend = monitor->owner;

    monitor_due_in(monitor, backend->config.agent_interval, AGENT_JITTER_PERCENT);
}

static void configure_agent(struct backend *backend, bool in_use)
{
    static const struct monitor_handlers handlers = {on_agent_due, on_agent_result, on_agent_over};
    const struct backend_config *config = &backend->config;

    if (!in_use || !config->agent_port || !config->endpoint.port) {
        monitor_free(backend->agent);
        backend->agent = NULL;
    } else if (backend->agent) {
        monitor_due_within(backend->agent, config->agent_interval);
    } else {
        backend->agent =
            monitor_new(backend->service->loop, &handlers, backend, config->agent_interval);
    }
    if (!config->agent_port)
        backend->advice = AGENT_SILENT;
}

static uint32_t on_lookup(void *owner, struct host_answer answer, const char *fault)
{
    struct backend *backend = owner;
    struct host_answer *known = &backend->answer;

    snprintf(backend->health.detail, sizeof(backend->health.detail), "%s", fault ?: "");
    if (fault && !backend->lookup_failing)
        backend_announce(backend, "cannot resolve %s%s: %s", backend->config.host,
                         known->count ? ", which keeps its addresses" : "", backend->health.detail);
    backend->lookup_failing = fault;
    if (fault ||
        (answer.count == known->count &&
         memcmp(answer.addresses, known->addresses, answer.count * sizeof(struct address)) == 0)) {
        free(answer.addresses);
    } else {
        free(known->addresses);
        *known = answer;
        backend->answer_changes++;
        backend_announce(backend, "%s is %s%s", backend->config.host,
                         address_text(&answer.addresses[0]).text,
                         answer.count > 1 ? " and others" : "");
        /* A removed service has no configuration left to match against. */
        if (backend->service->admin_state != ADMIN_REMOVED)
            backend_set_configure(backend->service, NULL);
    }
    capacity_publish(backend);
    return MIN(backend->config.resolve_interval, known->count ? UINT32_MAX : LOOKUP_RETRY_MS);
}

void checks_configure(struct backend *backend)
{
    bool configured = backend->admin_state != ADMIN_REMOVED;
    bool is_name = backend_is_host_name(backend);

    configure_check(backend, configured && !is_name);
    configure_agent(backend, configured && !is_name);
    if (!configured || !is_name) {
        lookup_free(backend->lookup);
        backend->lookup = NULL;
    } else if (backend->lookup) {
        lookup_due_within(backend->lookup, backend->config.resolve_interval);
    } else {
        backend->lookup = lookup_new(backend->service->loop, &backend->config, on_lookup, backend);
    }
}
