#include "core/capacity.h"

#include <sys/param.h>

#include "core/service.h"
#include "core/sweep.h"

#define RAMP_STEPS 50
#define TUNER_TICK_MS 1000

/* A director's name keeps its rank until its first lookup ends, so that no Backup serves. */
static bool awaits_address(const struct backend *backend)
{
    return backend_is_host_name(backend) && !backend->key.sorter && !backend->answer.count &&
           !backend->health.detail[0];
}

static bool is_out(const struct backend *backend)
{
    const struct agent_advice *advice = &backend->advice;

    return backend->admin_state != ADMIN_ACTIVE ||
           (backend_is_host_name(backend) && !awaits_address(backend)) || health_is_down(backend) ||
           advice->mode != AGENT_READY || advice->percent == 0;
}

static bool is_tuned(const struct backend *backend)
{
    return backend->config.multimax_least && !backend_is_host_name(backend);
}

/* When the daemon starts, or a host name is first resolved, no other backend is any warmer. */
static bool starts_slowly(const struct backend *backend)
{
    return backend->service->all->serving &&
           (!backend->parent || backend->parent->answer_changes > 1);
}

static uint32_t ramped(uint32_t full, uint64_t elapsed, uint32_t slow_start)
{
    return MIN(full, MAX(1, full * elapsed / slow_start));
}

uint32_t capacity_own_limit(const struct backend *backend)
{
    uint32_t limit = is_tuned(backend) ? backend->tuner.limit : backend->config.multimax;

    return backend->advice.maxconn ? MIN(limit, backend->advice.maxconn) : limit;
}

static struct sched_terms terms_of(const struct backend *backend, uint64_t now)
{
    const struct backend_config *config = &backend->config;
    struct sched_terms terms = {
        .limit = MIN(capacity_own_limit(backend), share_cap(backend->service, &backend->share)),
        .weight = backend->admin_state == ADMIN_REMOVED || backend_is_host_name(backend)
                      ? 0
                      : config->weight,
        .percent = MAX(backend->advice.percent, 1),
        .position = backend->position,
        .tier = config->backup  ? TIER_BACKUP
                : config->spill ? TIER_SPILL
                                : TIER_PRIMARY,
        .out = is_out(backend),
        .has_check = backend->check != NULL,
        .paused = !is_out(backend) && (health_is_paused(backend) || awaits_address(backend))};

    if (backend->ramp_start && terms.limit == UNLIMITED)
        terms.percent = ramped(terms.percent, now - backend->ramp_start, config->slow_start);
    else if (backend->ramp_start)
        terms.limit = ramped(terms.limit, now - backend->ramp_start, config->slow_start);
    return terms;
}

static void set_slots_on_trial(struct backend *backend, uint32_t slots)
{
    backend->service->sched.slots_on_trial += slots - backend->slots_on_trial;
    backend->slots_on_trial = slots;
}

static void on_timer(struct timer *timer)
{
    struct backend *backend = CONTAINER_OF(timer, struct backend, timer);

    if (is_tuned(backend))
        tuner_tick(&backend->tuner, backend->service->loop->now);
    capacity_publish(backend);
}

static void follow_tuner(struct backend *backend, uint64_t now)
{
    const struct backend_config *config = &backend->config;
    struct tuner *tuner = &backend->tuner;

    if (!is_tuned(backend))
        *tuner = (struct tuner){};
    else if (tuner->least != config->multimax_least || tuner->most != config->multimax)
        tuner_set_range(tuner, config->multimax_least, config->multimax, now);
    set_slots_on_trial(backend,
                       is_out(backend) ? 0 : tuner->settled - MIN(tuner->settled, tuner->limit));
}

void capacity_publish(struct backend *backend)
{
    uint32_t slow_start = backend->config.slow_start;
    uint64_t now = backend->service->loop->now;
    uint64_t next = is_tuned(backend) ? now + TUNER_TICK_MS : NEVER;

    if (backend->sched.terms.out && !is_out(backend) && starts_slowly(backend))
        backend->ramp_start = now;
    if (now >= backend->ramp_start + slow_start || !slow_start)
        backend->ramp_start = 0;
    if (backend->ramp_start)
        next = MIN(next, now + howmany(slow_start, RAMP_STEPS));
    if (now < backend->health.connects.paused_until)
        next = MIN(next, backend->health.connects.paused_until);
    follow_tuner(backend, now);
    /* UDP sessions leave a backend that is out of use. */
    if (!backend->sched.terms.out && is_out(backend) && backend->service->session_count)
        sweep_request(backend->service->all->sweep, SWEEP_RETIME);
    group_set_terms(&backend->sched, terms_of(backend, now));
    if (backend->key.sorter)
        sched_review_sorters(&backend->service->sched);
    backend->timer.fire = on_timer;
    timer_set_sooner(backend->service->loop, &backend->timer, next);
    service_mark_dirty(backend->service);
}

void capacity_retire(struct backend *backend)
{
    timer_set(backend->service->loop, &backend->timer, NEVER);
    set_slots_on_trial(backend, 0);
    group_remove(&backend->sched);
}

void capacity_note_end(struct backend *director, uint64_t duration, bool succeeded)
{
    struct service *service = director->service;
    struct tuner *tuner = &director->tuner;
    uint32_t limit = tuner->limit;
    uint32_t settled = tuner->settled;

    if (!is_tuned(director))
        return;

    /* Under another limit than the tuner's, nothing is learnt about the tuner's. */
    bool in_demand = sched_has_queue(&service->sched) && director->sched.terms.limit == limit;

    tuner_note(tuner, (struct completion){duration, succeeded, in_demand}, service->loop->now);
    if (tuner->limit != limit || tuner->settled != settled)
        capacity_publish(director);
}
