#include "core/service.h"

#include <inttypes.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/reasons.h"
#include "core/admission.h"
#include "core/backend_set.h"
#include "core/sweep.h"
#include "datapath/datapath.h"
#include "guard/guards.h"

#define LOG_LINES_PER_TICK 20

static void on_sched_timer(struct timer *timer)
{
    service_mark_dirty(CONTAINER_OF(timer, struct service, sched_timer));
}

static void stand_in_for(struct service *service, const struct service_config *config)
{
    struct service_config *own = &service->stand_in;

    *own = *config;
    own->listen_count = own->director_count = own->sorter_count = own->access_rule_count = 0;
    own->priority_count = own->proxy_count = own->guard_count = own->reserve = 0;
    service->config = own;
    service->admin_state = ADMIN_REMOVED;
    service->all->has_removed = true;
}

struct service *service_new(struct services *services, uint32_t index, const char *name,
                            const struct service_config *like)
{
    struct service *service = must_calloc(1, sizeof(*service));
    struct programs *programs = &services->datapath->programs;

    *service = (struct service){services,           services->loop,
                                services->datapath, services->tickets,
                                services->events,   .state = &programs->services[index],
                                .index = index,     .sched_timer.fire = on_sched_timer};
    sched_init(&service->sched);
    stand_in_for(service, like);
    service->half_closed.timeout = like->half_closed_timeout;
    snprintf(service->stand_in.name, sizeof(service->stand_in.name), "%.*s", CONFIG_NAME_MAX, name);
    memcpy(service->refusals_logged, service->state->refused, sizeof(service->refusals_logged));
    flood_init(service);
    DL_APPEND(services->list, service);
    services->by_index[index] = service;
    services->count++;
    programs->services_used = MAX(programs->services_used, index + 1);
    return service;
}

const struct service_config *service_settings_in(const struct config *config, const char *name,
                                                 const struct service_config *otherwise)
{
    for (size_t i = 0; i < config->service_count; i++)
        if (strncmp(config->services[i].name, name, CONFIG_NAME_MAX) == 0)
            return &config->services[i];
    return otherwise;
}

/* The gate may still have taken a place for a service that has just gone. */
uint32_t services_free_index(struct services *services)
{
    for (uint32_t tries = 0;; tries++) {
        uint32_t index = services->next_index++ % SERVICES_MAX;

        if (!services->by_index[index] &&
            (tries >= SERVICES_MAX ||
             !services->datapath->programs.services[index].places.count.open))
            return index;
    }
}

void service_retire(struct service *service)
{
    stand_in_for(service, service->config);
}

static void service_free(struct service *service)
{
    timer_set(service->loop, &service->sched_timer, NEVER);
    timer_set(service->loop, &service->flood.timer, NEVER);
    timer_set(service->loop, &service->half_closed.timer, NEVER);
    backend_set_reap(service, true);
    if (service->dirty)
        LL_DELETE2(service->all->dirty, service, next_dirty);
    sched_free(&service->sched);
    DL_DELETE(service->all->list, service);
    service->all->by_index[service->index] = NULL;
    service->all->count--;
    service->all->with_waiters -= service->has_waiters;
    free(service->backends);
    free(service);
}

static bool is_idle(const struct service *service)
{
    return !service->sched.running && !service->handshakes && !service->dirty &&
           !READ_ONCE(service->state->places.count.open);
}

void services_reap(struct services *services, bool all)
{
    struct service *service;
    struct service *next;

    if (!all && !services->has_removed)
        return;
    services->has_removed = false;
    DL_FOREACH_SAFE(services->list, service, next) {
        bool removed = service->admin_state == ADMIN_REMOVED;

        if (!all && removed && is_idle(service))
            *service->state = (struct service_state){};
        if (all || (removed && is_idle(service)))
            service_free(service);
        else
            services->has_removed |= removed || backend_set_reap(service, false);
    }
}

void service_publish_relay_reason(struct service *service)
{
    enum relay_reason relay_reason =
        service->config->lane == LANE_RELAY ? RELAY_REASON_CONFIGURED : NO_RELAY_REASON;

    WRITE_ONCE(service->state->relay_reason,
               service->flood.proving ? RELAY_REASON_FLOOD : relay_reason);
}

void service_publish_policy(struct service *service)
{
    const struct service_config *config = service->config;
    struct sched_service *sched = &service->sched;

    sched->max_queue = config->max_queue;
    sched->spill_after = config->spill_after;
    sched->queue.aging = config->priority_aging;
    sched->queue.fair = config->fair_share;
    sched->directors.total_limit =
        MIN(config->total_multimax, share_cap(service, &service->share.total));
    group_set_balance(&sched->directors, config->balance);
    group_set_balance(&sched->sorters, config->balance);
    if ((config->idle_timeout.most && sched->running) || service->session_count)
        sweep_request(service->all->sweep, SWEEP_RETIME);
    if (config->half_closed_timeout != service->half_closed.timeout && sched->running)
        sweep_request(service->all->sweep, SWEEP_REVIEW | SWEEP_RETIME);
    service->half_closed.timeout = config->half_closed_timeout;
    service_mark_dirty(service);
}

void service_publish(struct service *service)
{
    const struct service_config *config = service->config;
    struct service_state *state = service->state;
    bool starts_counting = config->max_per_client != UNLIMITED && !service->counts_clients;
    struct handshake *handshake;

    memcpy(state->name, config->name, sizeof(state->name));
    WRITE_ONCE(state->places.max_connection, config->max_connection);
    WRITE_ONCE(state->max_per_client, config->max_per_client);
    service_publish_relay_reason(service);
    service_publish_policy(service);
    service->counts_clients = config->max_per_client != UNLIMITED;
    if (starts_counting && (service->sched.running || service->handshakes))
        admission_count_clients(service);
    guards_publish(service->all->guards, service->index, config, starts_counting);
    DL_FOREACH(service->handshakes, handshake) {
        if (ticket_is(handshake->ticket, IS_QUEUED))
            admission_wait(handshake->ticket);
    }
}

void service_mark_dirty(struct service *service)
{
    if (service->dirty)
        return;
    service->dirty = true;
    LL_PREPEND2(service->all->dirty, service, next_dirty);
}

void service_count_refusal(struct service *service, enum refusal refusal)
{
    __sync_fetch_and_add(&service->state->refused[refusal], 1);
}

unsigned service_log_refusals(struct service *service)
{
    unsigned lines = 0;

    for (int refusal = 0; refusal < REFUSAL_COUNT; refusal++) {
        uint64_t total = READ_ONCE(service->state->refused[refusal]);
        uint64_t fresh = total - service->refusals_logged[refusal];

        if (!fresh ||
            (service->loop->now < service->quiet_until[refusal] && !service->all->stopping))
            continue;
        announce(service->events, "refusals", service->config->name, "refused %" PRIu64 " (%s): %s",
                 fresh, refusal_reasons[refusal].name, refusal_reasons[refusal].text);
        service->refusals_logged[refusal] = total;
        service->quiet_until[refusal] = service->loop->now + LOG_QUIET_MS;
        lines++;
    }
    return lines;
}

/* By how much the conductor's count of reserved places that are not in use is too low. */
static int32_t reserve_shortfall(const struct services *services)
{
    int64_t unused = 0;

    for (const struct service *service = services->list; service; service = service->next)
        unused += MAX((int64_t)service->state->places.reserved -
                          READ_ONCE(service->state->places.count.open),
                      0);
    return (int32_t)MIN(unused, INT32_MAX) - READ_ONCE(services->places->reserved);
}

void services_publish_reserves(struct services *services)
{
    for (const struct service *service = services->list; service; service = service->next)
        WRITE_ONCE(service->state->places.reserved, (int32_t)service->config->reserve);
    __sync_fetch_and_add(&services->places->reserved, reserve_shortfall(services));
    services->reserve_drift = 0;
}

void services_tick(struct services *services)
{
    size_t count = services->config->service_count;
    int32_t drift = reserve_shortfall(services);
    unsigned lines = 0;

    for (size_t i = 0; i < count && lines < LOG_LINES_PER_TICK; i++)
        lines += service_log_refusals(services->configured[services->next_to_log++ % count]);
    /* A connection that comes or goes during the sum falsifies it, but not twice in the same way.
     */
    if (drift == services->reserve_drift) {
        __sync_fetch_and_add(&services->places->reserved, drift);
        drift = 0;
    }
    services->reserve_drift = drift;
}
