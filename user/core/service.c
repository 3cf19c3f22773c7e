#include "core/service.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/reasons.h"
#include "core/admission.h"
#include "core/backend_set.h"
#include "core/client_limit.h"
#include "core/fleet_shares.h"
#include "core/flood.h"
#include "core/sweep.h"
#include "guard/guards.h"

static void on_rest_over(struct timer *timer)
{
    service_unsettle(CONTAINER_OF(timer, struct service, rest_timer));
}

static void stand_in_for(struct service *service, const struct service_config *config)
{
    struct service_config *own = &service->stand_in;

    *own = *config;
    own->listen_count = own->director_count = own->sorter_count = own->access_rule_count = 0;
    own->priority_count = own->proxy_count = own->guard_count = own->reserve = 0;
    service->config = own;
    service->admin_state = ADMIN_REMOVED;
    service->conductor->has_removed = true;
}

struct service *service_new(struct conductor *conductor, uint32_t index, const char *name,
                            const struct service_config *like)
{
    struct service *service = must_calloc(1, sizeof(*service));

    service->conductor = conductor;
    service->index = index;
    service->state = &conductor->service_states[index];
    sched_init(&service->sched);
    service->rest_timer.fire = on_rest_over;
    stand_in_for(service, like);
    service->half_closed.timeout = like->half_closed_timeout;
    snprintf(service->stand_in.name, sizeof(service->stand_in.name), "%.*s", CONFIG_NAME_MAX, name);
    memcpy(service->refusals_logged, service->state->refused, sizeof(service->refusals_logged));
    flood_init(service);
    conductor->service_at[index] = service;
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

uint32_t service_free_index(struct conductor *conductor)
{
    for (uint32_t tries = 0; tries < SERVICES_MAX; tries++) {
        uint32_t index = conductor->next_index++ % SERVICES_MAX;

        if (!conductor->service_at[index] && !conductor->service_states[index].places.count.open)
            return index;
    }
    return SERVICES_MAX;
}

void service_retire(struct service *service)
{
    stand_in_for(service, service->config);
}

static void service_free(struct service *service)
{
    struct conductor *conductor = service->conductor;

    timer_set(&conductor->loop, &service->rest_timer, NEVER);
    timer_set(&conductor->loop, &service->flood.timer, NEVER);
    timer_set(&conductor->loop, &service->half_closed.timer, NEVER);
    roster_reap(service, true);
    if (service->unsettled)
        LL_DELETE2(conductor->unsettled, service, next_unsettled);
    sched_free(&service->sched);
    conductor->service_at[service->index] = NULL;
    free(service->backends);
    free(service);
}

static bool is_idle(const struct service *service)
{
    return !service->sched.running && !service->openings && !service->unsettled &&
           !READ_ONCE(service->state->places.count.open);
}

void services_reap(struct conductor *conductor, bool all)
{
    if (!all && !conductor->has_removed)
        return;
    conductor->has_removed = false;
    for (uint32_t index = 0; index < SERVICES_MAX; index++) {
        struct service *service = conductor->service_at[index];

        if (!service)
            continue;

        bool removed = service->admin_state == ADMIN_REMOVED;

        if (!all && removed && is_idle(service))
            *service->state = (struct service_state){};
        if (all || (removed && is_idle(service)))
            service_free(service);
        else
            conductor->has_removed |= removed || roster_reap(service, false);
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
        MIN(config->total_multimax, share_cap(service->conductor, &service->share.total));
    group_set_balance(&sched->directors, config->balance);
    group_set_balance(&sched->sorters, config->balance);
    if ((config->idle_timeout.most && sched->running) || service->session_count)
        sweep_request(service->conductor, SWEEP_RETIME);
    if (config->half_closed_timeout != service->half_closed.timeout && sched->running)
        sweep_request(service->conductor, SWEEP_REVIEW | SWEEP_RETIME);
    service->half_closed.timeout = config->half_closed_timeout;
    service_unsettle(service);
}

void service_publish(struct service *service)
{
    const struct service_config *config = service->config;
    struct service_state *state = service->state;
    bool starts_counting = config->max_per_client != UNLIMITED && !service->counts_clients;
    struct opening *opening;

    memcpy(state->name, config->name, sizeof(state->name));
    WRITE_ONCE(state->places.max_connection, config->max_connection);
    WRITE_ONCE(state->max_per_client, config->max_per_client);
    service_publish_relay_reason(service);
    service_publish_policy(service);
    service->counts_clients = config->max_per_client != UNLIMITED;
    if (starts_counting && (service->sched.running || service->openings))
        client_limit_count_open(service);
    guards_publish(service->conductor->guards, service->index, config, starts_counting);
    DL_FOREACH(service->openings, opening) {
        if (opening->ticket->phase == PHASE_HELD || opening->ticket->phase == PHASE_WAITING)
            admission_wait(opening->ticket);
    }
}

void service_unsettle(struct service *service)
{
    if (service->unsettled)
        return;
    service->unsettled = true;
    LL_PREPEND2(service->conductor->unsettled, service, next_unsettled);
}

void service_count_refusal(struct service *service, enum refusal refusal)
{
    __sync_fetch_and_add(&service->state->refused[refusal], 1);
}

unsigned service_log_refusals(struct service *service)
{
    struct conductor *conductor = service->conductor;
    unsigned lines = 0;

    for (int refusal = 0; refusal < REFUSAL_COUNT; refusal++) {
        uint64_t total = READ_ONCE(service->state->refused[refusal]);
        uint64_t fresh = total - service->refusals_logged[refusal];

        if (!fresh || (conductor->loop.now < service->quiet_until[refusal] && !conductor->stopping))
            continue;
        announce(&conductor->event_queue, "refusals", service->config->name,
                 "refused %" PRIu64 " (%s): %s", fresh, refusal_reasons[refusal].name,
                 refusal_reasons[refusal].text);
        service->refusals_logged[refusal] = total;
        service->quiet_until[refusal] = conductor->loop.now + LOG_QUIET_MS;
        lines++;
    }
    return lines;
}
