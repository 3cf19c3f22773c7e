#include "core/fleet_shares.h"

#include "core/capacity.h"
#include "core/checks.h"
#include "fleet/member.h"

#define TOTAL_SUFFIX "/total"

/* What a tier's backends are asked for beyond what they run. Each has a part by its headroom. */
struct excess {
    uint64_t waiting;
    uint64_t refused;
    uint64_t headroom;
};

struct service_sample {
    struct service *service;
    struct member *member;
    bool renamed;
    struct excess directors[TIER_COUNT];
    struct excess sorters;
    uint32_t total_free;
    uint32_t checks;         /* on the directors, with a slot */
    uint32_t starved_checks; /* and without */
    bool has_directors;
};

/* As the scheduler tells backends apart: by address, or else by a hash of the path or the name. */
static char *name_of(const struct backend *backend)
{
    const struct backend_key *key = &backend->key;
    char tag[sizeof("#ffffffff")] = "";

    if (key->tag)
        snprintf(tag, sizeof(tag), "#%08x", key->tag);
    return must_format("%s/%s/%s%s", backend->service->config->name,
                       key->sorter ? "sorter" : "director",
                       key->endpoint.port ? endpoint_text(&key->endpoint).text : "", tag);
}

static bool is_total_of(const struct shared_limit *limit, const char *service)
{
    size_t length = strlen(service);

    return limit && strncmp(limit->name, service, length) == 0 &&
           strcmp(limit->name + length, TOTAL_SUFFIX) == 0;
}

/* Takes over the name. */
static void bind_share(struct member *member, struct share *share, char *name)
{
    share->limit = replica_limit(&member->replica, name);
    free(name);
}

static void keep_target(struct own_share *own, const char *service, const char *backend)
{
    const char *slash = own->target ? strchr(own->target, '/') : NULL;

    if (own->target && (!backend || (slash && strcmp(slash + 1, backend) == 0)))
        return;
    free(own->target);
    own->target = must_format("%s%s%s", service, backend ? "/" : "", backend ?: "");
}

/* Returns whether the cap has changed. */
static bool take_cap(struct share *share)
{
    const struct own_share *own = &share->limit->own;
    bool changed = share->cap != own->cap;

    share->cap = own->cap;
    share->stranded = own->stranded;
    return changed;
}

static bool has_picked(struct share *share, uint64_t picks)
{
    bool picked = share->picks && share->picks != picks;

    share->picks = picks;
    return picked;
}

static uint32_t clients_on(const struct backend *backend)
{
    return backend->sched.running - backend->check_has_slot;
}

static uint32_t ceiling_of(const struct backend *backend)
{
    return MIN(capacity_own_limit(backend), backend->share.limit->own.lowest);
}

static uint32_t headroom_of(const struct backend *backend)
{
    const struct sched_backend *sched = &backend->sched;

    return sched->terms.out || !group_is_open(sched->group, sched->terms.tier, true)
               ? 0
               : ceiling_of(backend) - MIN(ceiling_of(backend), sched->running);
}

static struct excess *excess_for(struct service_sample *sample, const struct backend *backend)
{
    return backend->key.sorter ? &sample->sorters : &sample->directors[backend->sched.terms.tier];
}

static void apply_to_backend(struct service_sample *sample, struct backend *backend)
{
    bool is_new = !backend->share.limit || sample->renamed;

    if (is_new)
        bind_share(sample->member, &backend->share, name_of(backend));
    keep_target(&backend->share.limit->own, sample->service->config->name, backend->config.name);
    if (take_cap(&backend->share) || is_new)
        capacity_publish(backend);
    if (check_awaits_slot(backend))
        check_offer_slot(backend);
    excess_for(sample, backend)->headroom += headroom_of(backend);
    if (backend->key.sorter)
        return;
    sample->has_directors |= backend->admin_state != ADMIN_REMOVED;
    sample->checks += backend->check_has_slot;
    sample->starved_checks += check_awaits_slot(backend);
    /* What has spilled would have gone to a primary with a larger share. */
    if (backend->sched.terms.tier == TIER_SPILL)
        sample->directors[TIER_PRIMARY].waiting += clients_on(backend);
}

static uint32_t part_of(uint64_t amount, uint32_t headroom, const struct excess *excess)
{
    return headroom ? MIN(howmany(MIN(amount, INT32_MAX) * headroom, excess->headroom), headroom)
                    : 0;
}

static void observe_backend(struct service_sample *sample, struct backend *backend)
{
    const struct excess *excess = excess_for(sample, backend);
    uint32_t headroom = headroom_of(backend);
    bool picked = has_picked(&backend->share, backend->sched.last_pick);
    bool asks_for_check = check_awaits_slot(backend) && (backend->key.sorter || sample->total_free);
    struct usage usage = {
        .limit = backend->config.multimax,
        .ceiling = backend->config.multimax,
        .running = backend->sched.running,
        .demand = clients_on(backend) + part_of(excess->waiting, headroom, excess),
        .refused = part_of(excess->refused, headroom, excess),
        .checks = backend->check_has_slot || asks_for_check,
        .used = picked || clients_on(backend),
        .retired = backend->admin_state == ADMIN_REMOVED || sample->service->all->stopping};

    usage.ceiling = MIN(usage.ceiling, (uint64_t)capacity_own_limit(backend) + usage.checks);
    member_observe(sample->member, backend->share.limit, &usage, sample->service->loop->now);
}

static uint32_t count_since(uint64_t *seen, uint64_t total, bool first)
{
    uint64_t fresh = first ? 0 : total - MIN(total, *seen);

    *seen = total;
    return MIN(fresh, INT32_MAX);
}

/* A service that a successor found already removed has no settings of its own. */
static uint32_t total_limit_of(const struct service *service)
{
    const struct own_share *own = &service->share.total.limit->own;

    if (service->admin_state != ADMIN_REMOVED)
        return service->config->total_multimax;
    return own->present ? own->usage.limit : UNLIMITED;
}

static void apply_to_total(struct service_sample *sample)
{
    struct service *service = sample->service;
    struct share *total = &service->share.total;
    struct sched_group *directors = &service->sched.directors;

    if (sample->renamed)
        bind_share(sample->member, total, must_format("%s" TOTAL_SUFFIX, service->config->name));
    keep_target(&total->limit->own, service->config->name, NULL);
    if (take_cap(total))
        service_mark_dirty(service);
    directors->total_limit = MIN(total_limit_of(service), total->cap);
}

static void observe_total(struct service_sample *sample, uint32_t refused)
{
    struct service *service = sample->service;
    const struct sched_group *directors = &service->sched.directors;
    uint32_t clients = directors->running - sample->checks;
    bool picked = has_picked(&service->share.total, directors->picks);
    uint64_t headroom = 0;

    for (int tier = 0; tier < TIER_COUNT; tier++)
        headroom += sample->directors[tier].headroom;

    struct usage usage = {.limit = total_limit_of(service),
                          .ceiling = total_limit_of(service),
                          .running = directors->running,
                          .demand = clients + MIN(service->sched.waiting, headroom),
                          .refused = MIN(refused, headroom),
                          .checks = sample->checks + sample->starved_checks,
                          .used = picked || clients,
                          .retired = !sample->has_directors || service->all->stopping};

    member_observe(sample->member, service->share.total.limit, &usage, service->loop->now);
}

/* The total comes first, or two members could each hold one of a pair and wait for the other. */
static void spread_excess(struct service_sample *sample, uint32_t refused)
{
    const struct sched_service *sched = &sample->service->sched;
    uint32_t limit = sched->directors.total_limit;

    sample->total_free = limit - MIN(limit, sched->directors.running);
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        sample->directors[tier].waiting += MIN(sched->waiting, sample->total_free);
        sample->directors[tier].refused = MIN(refused, sample->total_free);
    }
}

static void exchange_service(struct service *service, struct member *member)
{
    struct service_share *share = &service->share;
    const __u64 *refusals = service->state->refused;
    struct service_sample sample = {.service = service,
                                    .member = member,
                                    .renamed =
                                        !is_total_of(share->total.limit, service->config->name)};
    uint32_t refused = count_since(&share->queue_refusals,
                                   READ_ONCE(refusals[REFUSAL_QUEUE_FULL]) +
                                       READ_ONCE(refusals[REFUSAL_QUEUE_TIMEOUT]),
                                   sample.renamed);
    struct backend *backend;

    sample.sorters.refused = count_since(&share->sorter_refusals,
                                         READ_ONCE(refusals[REFUSAL_SORTERS_FULL]), sample.renamed);
    apply_to_total(&sample);
    for (backend = service->backend_set; backend; backend = backend->hh.next)
        if (!backend_is_host_name(backend))
            apply_to_backend(&sample, backend);
    spread_excess(&sample, refused);
    for (backend = service->backend_set; backend; backend = backend->hh.next)
        if (!backend_is_host_name(backend))
            observe_backend(&sample, backend);
    observe_total(&sample, refused);
}

void exchange_shares(struct services *services, struct member *member)
{
    for (size_t i = 0; i < services->config->service_count; i++)
        exchange_service(services->configured[i], member);
    for (struct service *service = services->list; service; service = service->next)
        if (service->admin_state == ADMIN_REMOVED)
            exchange_service(service, member);
    member_end_sample(member, services->loop->now);
}
