#include "core/snapshot.h"

#include <sys/param.h>

#include "base/memory.h"
#include "core/backend.h"
#include "core/conductor.h"
#include "core/fleet_shares.h"
#include "core/flow_watch.h"
#include "core/guarding.h"
#include "core/path.h"
#include "core/ticket.h"
#include "health/fitness.h"

#define PATH_COST_US 15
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
    const struct conductor *conductor = service->conductor;

    if (!conductor->ebpf)
        return RELAY_REASON_NO_EBPF;
    if (service->state->relay_reason != NO_RELAY_REASON)
        return service->state->relay_reason;
    if (!backend->config.socket_path &&
        !has_clients_of_family(service->config, address_family(&backend->config.endpoint.address)))
        return RELAY_REASON_FAMILY;
    if (!conductor->ports.usable_count || !conductor->ports.claimed_count)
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
    if (fitness_is_down(backend))
        return HEALTH_DOWN;
    if (fitness_awaits_check(backend) && !backend->fitness.too_full)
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
                                  .share = share_cap(backend->service->conductor, &backend->share),
                                  .stranded = backend->share.stranded,
                                  .checks_failed = backend->fitness.checks_failed,
                                  .running = backend->sched.running - backend->check_has_slot,
                                  .served = backend->served,
                                  .failures = backend->failures};
    memcpy(view->health_detail, backend->fitness.detail, sizeof(view->health_detail));
}

/* A finished handshake sends no report. */
static void catch_up(struct service *service)
{
    struct opening *opening;
    struct opening *next;

    DL_FOREACH_SAFE(service->running.kernel ? service->openings : NULL, opening, next) {
        if (ticket_on_kernel_lane(opening->ticket))
            flow_watch_review(opening->ticket);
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
        .waiting = service->sched.waiting + service->handshaking,
        .closing = service->closing,
        .lanes = service->running,
        .totals = service->totals,
        .total_share = service->share.total.cap || service->config->total_multimax != UNLIMITED
                           ? share_cap(service->conductor, &service->share.total)
                           : UNLIMITED,
        .total_stranded = service->share.total.stranded,
        .backends = must_calloc(HASH_COUNT(service->roster), sizeof(*view->backends))};
    guarding_describe(service->conductor->guards, service->index, service->config, view);
    for (int i = 0; i < REFUSAL_COUNT; i++)
        view->refused[i] = READ_ONCE(service->state->refused[i]);
    for (size_t i = 0; i < service->backend_count; i++)
        view_backend(service->backends[i], view);
    for (struct backend *backend = service->roster; backend; backend = backend->hh.next)
        if (backend->admin_state == ADMIN_REMOVED || backend->parent || !service->backend_count)
            view_backend(backend, view);
}

/* By index, since a host name's addresses may come and go during a breath. */
static void find_paths(const struct service *service)
{
    struct conductor *conductor = service->conductor;

    for (size_t i = 0; conductor->ebpf && i < service->backend_count; i++) {
        struct backend *backend = service->backends[i];

        if (!has_path(backend) || backend->path.epoch == conductor->topology.epoch)
            continue;
        path_of(backend);
        conductor_breathe(conductor, PATH_COST_US);
    }
}

void snapshot_prepare(struct conductor *conductor)
{
    size_t backends = 0;

    for (size_t i = 0; i < conductor->config->service_count; i++)
        backends += conductor->services[i]->backend_count;
    for (size_t i = 0; backends >= MANY_BACKENDS && i < conductor->config->service_count; i++)
        find_paths(conductor->services[i]);
}

static size_t list_services(const struct conductor *conductor, struct service **services)
{
    size_t count = conductor->config->service_count;

    memcpy(services, conductor->services, count * sizeof(struct service *));
    for (uint32_t index = 0; conductor->has_removed && index < SERVICES_MAX; index++)
        if (conductor->service_at[index] &&
            conductor->service_at[index]->admin_state == ADMIN_REMOVED)
            services[count++] = conductor->service_at[index];
    return count;
}

void snapshot_take(struct conductor *conductor, struct service *only, struct view *view)
{
    AUTO_FREE struct service **services = must_resize(NULL, SERVICES_MAX, sizeof(struct service *));
    bool ebpf = conductor->ebpf;

    services[0] = only;

    size_t count = only ? 1 : list_services(conductor, services);

    *view = (struct view){.config = *conductor->config,
                          .ebpf = ebpf,
                          .draining = conductor->draining || conductor->stopping,
                          .max_flows = ebpf ? conductor->programs.max_flows : 0,
                          .events_lost = ebpf ? conductor->programs.doorbell->reports_lost : 0,
                          .mode = conductor->pace.mode,
                          .workers_busy = relays_busy_threads(&conductor->relays),
                          .uptime_ms = conductor->loop.now - conductor->started,
                          .services = must_calloc(count, sizeof(*view->services)),
                          .service_count = count};
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            conductor_breathe(conductor, view->services[i - 1].backend_count * BACKEND_COST_US);
        find_paths(services[i]);
        view_service(services[i], &view->services[i]);
    }
    for (int kind = 0; kind < POOL_KINDS; kind++) {
        const struct pool *pool = &conductor->tickets.pools[kind];

        view->pools[kind] =
            (struct pool_view){pool->count, MAX(pool->count, MIN(pool->capacity, pool->size.most))};
    }
    view->open = READ_ONCE(conductor->state->places.count.open);
    if (ebpf)
        view->flows = conductor->tickets.pools[POOL_TCP].count - conductor->relays.count;
    else
        view->max_flows = conductor->config->max_flows;
}

void view_free(struct view *view)
{
    for (size_t i = 0; i < view->service_count; i++)
        free(view->services[i].backends);
    free(view->services);
}
