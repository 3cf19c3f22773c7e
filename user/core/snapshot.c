#include "core/snapshot.h"

#include <sys/param.h>
#include <utlist.h>

#include "core/flow_watch.h"
#include "core/guarding.h"

#define PATH_COST_US 15
#define BACKEND_COST_US 2
#define MANY_BACKENDS 1000

static bool has_clients_of_family(const struct service_config *config, int family)
{
    for (size_t i = 0; i < config->listen_count; i++)
        if (config->listens[i].both_families ||
            address_family(&config->listens[i].endpoint.address) == family)
            return true;
    return !config->listen_count;
}

/* What the next connection to the backend would meet, whoever its client is. */
static enum relay_reason relay_reason_to(struct backend *backend)
{
    const struct service *service = backend->service;
    const struct datapath *datapath = service->datapath;

    if (datapath->programs.unavailable)
        return RELAY_REASON_NO_EBPF;
    if (service->state->relay_reason != NO_RELAY_REASON)
        return service->state->relay_reason;
    if (!backend->config.socket_path &&
        !has_clients_of_family(service->config, address_family(&backend->config.endpoint.address)))
        return RELAY_REASON_FAMILY;
    if (!datapath->ports.usable_count || !datapath->ports.claimed_count)
        return RELAY_REASON_NO_SOURCE_PORT;
    return path_relay_reason(backend);
}

static bool has_path(const struct backend *backend)
{
    return config_has_address(&backend->config) && !backend_is_host_name(backend);
}

static enum health_status health_of(const struct backend *backend)
{
    if (backend_is_host_name(backend))
        return HEALTH_UNRESOLVED;
    if (health_is_down(backend))
        return HEALTH_DOWN;
    if (health_awaits_check(backend) && !backend->health.too_full)
        return HEALTH_CHECKING;
    return backend->sched.failing ? HEALTH_FAILING : HEALTH_UP;
}

static void view_backend(struct backend *backend, struct service_view *service)
{
    struct backend_view *view = &service->backends[service->backend_count];

    if (backend->answer.count)
        return;
    service->backend_count++;
    *view = (struct backend_view){.config = backend->config,
                                  .admin_state = backend->admin_state,
                                  .relay_reason = has_path(backend) ? relay_reason_to(backend)
                                                                    : NO_RELAY_REASON,
                                  .sorter = backend->key.sorter,
                                  .health = health_of(backend),
                                  .agent = backend->advice,
                                  .limit = backend->sched.terms.limit,
                                  .share = share_cap(backend->service, &backend->share),
                                  .stranded = backend->share.stranded,
                                  .checks_failed = backend->health.checks_failed,
                                  .running = backend->sched.running - backend->check_has_slot,
                                  .served = backend->served,
                                  .failures = backend->failures};
    memcpy(view->health_detail, backend->health.detail, sizeof(view->health_detail));
}

/* A finished handshake sends no report. */
static void catch_up(struct service *service)
{
    struct handshake *handshake;
    struct handshake *next;

    DL_FOREACH_SAFE(service->running.kernel ? service->handshakes : NULL, handshake, next) {
        if (ticket_is(handshake->ticket, ON_KERNEL_LANE))
            flow_watch_review(handshake->ticket, &(struct flow){});
    }
}

static void view_service(struct service *service, struct service_view *view)
{
    catch_up(service);
    *view = (struct service_view){
        .config = *service->config,
        .admin_state = service->admin_state,
        .proving = service->flood.proving,
        .open = READ_ONCE(service->state->places.count.open),
        .running = service->sched.running - service->closing,
        .waiting = service->sched.waiting + service->arriving,
        .closing = service->closing,
        .lanes = service->running,
        .totals = service->totals,
        .total_share = service->share.total.cap || service->config->total_multimax != UNLIMITED
                           ? share_cap(service, &service->share.total)
                           : UNLIMITED,
        .total_stranded = service->share.total.stranded,
        .backends = must_calloc(HASH_COUNT(service->backend_set), sizeof(*view->backends))};
    guarding_describe(service->all->guards, service->index, service->config, view);
    for (int i = 0; i < REFUSAL_COUNT; i++)
        view->refused[i] = READ_ONCE(service->state->refused[i]);
    for (size_t i = 0; i < service->backend_count; i++)
        view_backend(service->backends[i], view);
    for (struct backend *backend = service->backend_set; backend; backend = backend->hh.next)
        if (backend->admin_state == ADMIN_REMOVED || backend->parent || !service->backend_count)
            view_backend(backend, view);
}

/* By index, since a host name's addresses may come and go between two steps. */
static bool find_paths(const struct service *service, size_t *index, struct budget *budget)
{
    for (; budget->microseconds > 0 && *index < service->backend_count; ++*index) {
        struct backend *backend = service->backends[*index];

        if (service->datapath->programs.unavailable || !has_path(backend) ||
            backend->path.epoch == service->datapath->topology.epoch)
            continue;
        path_of(backend);
        budget->microseconds -= PATH_COST_US;
    }
    return budget->microseconds > 0;
}

struct snapshot snapshot_begin(struct conductor *conductor, struct service *only, struct view *view)
{
    const struct services *services = &conductor->services;
    struct snapshot snapshot = {
        .view = view, .services = must_calloc(services->count + 1, sizeof(struct service *))};
    size_t backends = 0;

    if (only)
        snapshot.services[snapshot.count++] = only;
    for (size_t i = 0; !only && i < services->config->service_count; i++) {
        snapshot.services[snapshot.count++] = services->configured[i];
        backends += services->configured[i]->backend_count;
    }
    for (struct service *each = services->list; !only && each; each = each->next)
        if (each->admin_state == ADMIN_REMOVED)
            snapshot.services[snapshot.count++] = each;
    if (view)
        *view = (struct view){.services = must_calloc(snapshot.count, sizeof(*view->services)),
                              .service_count = snapshot.count};
    else if (backends < MANY_BACKENDS)
        snapshot.count = 0;
    return snapshot;
}

static void view_conductor(const struct conductor *conductor, struct view *view)
{
    const struct services *services = &conductor->services;
    const struct programs *programs = &conductor->datapath.programs;

    view->config = *services->config;
    view->ebpf = !programs->unavailable;
    view->ebpf_error = programs->unavailable;
    view->draining = services->draining || services->stopping;
    view->open = READ_ONCE(services->places->count.open);
    view->max_flows = view->ebpf ? programs->max_flows : services->config->max_flows;
    view->flows =
        view->ebpf ? conductor->tickets.slabs[POOL_TCP].count - conductor->relays.count : 0;
    view->events_lost = programs->doorbell->reports_lost;
    view->mode = conductor->wait_mode.mode;
    view->workers_busy = relays_busy_threads(&conductor->relays);
    view->uptime_ms = conductor->loop.now - conductor->loop.started;
    for (int kind = 0; kind < POOL_KINDS; kind++) {
        const struct slab *slab = &conductor->tickets.slabs[kind];

        view->pools[kind] =
            (struct pool_view){slab->count, MAX(slab->count, MIN(slab->capacity, slab->size.most))};
    }
}

bool snapshot_take(struct conductor *conductor, struct snapshot *snapshot, struct budget *budget)
{
    for (; snapshot->service < snapshot->count; snapshot->service++, snapshot->backend = 0) {
        struct service *service = snapshot->services[snapshot->service];

        if (!find_paths(service, &snapshot->backend, budget))
            return false;
        if (!snapshot->view)
            continue;
        view_service(service, &snapshot->view->services[snapshot->service]);
        budget->microseconds -= HASH_COUNT(service->backend_set) * (int64_t)BACKEND_COST_US;
    }
    if (snapshot->view)
        view_conductor(conductor, snapshot->view);
    free(snapshot->services);
    return true;
}

void view_free(struct view *view)
{
    for (size_t i = 0; i < view->service_count; i++)
        free(view->services[i].backends);
    free(view->services);
}
