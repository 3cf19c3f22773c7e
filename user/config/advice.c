/* Warnings about a configuration that is valid, and probably not what was meant. */
#include "config/validate.h"

#include <string.h>

#include "base/memory.h"
#include "config/relations.h"
#include "config/text.h"

/* What some keys need a backend to have. */
enum feature {
    HAS_CHECK = 1 << 0,
    HAS_HTTP_CHECK = 1 << 1,
    HAS_AGENT = 1 << 2,
    HAS_HOST = 1 << 3,
    HAS_SPILL = 1 << 4,
};

static const struct {
    const char *key;
    unsigned any_of;
    const char *need;
} dependences[] = {
    {"CheckPort", HAS_CHECK, "Check"},
    {"CheckHost", HAS_HTTP_CHECK, "Check http"},
    {"CheckStatus", HAS_HTTP_CHECK, "Check http"},
    {"CheckInterval", HAS_CHECK, "Check"},
    {"CheckDownInterval", HAS_CHECK, "Check"},
    {"CheckTimeout", HAS_CHECK, "Check"},
    {"CheckRise", HAS_CHECK, "Check"},
    {"CheckFall", HAS_CHECK, "Check"},
    {"CheckJitter", HAS_CHECK, "Check"},
    {"CheckStall", HAS_CHECK, "Check"},
    {"CheckPassive", HAS_CHECK, "Check"},
    {"OnDown", HAS_CHECK | HAS_AGENT, "Check or Agent"},
    {"AgentInterval", HAS_AGENT, "Agent"},
    {"AgentSend", HAS_AGENT, "Agent"},
    {"ResolveInterval", HAS_HOST, "a host name"},
    {"ResolveFamily", HAS_HOST, "a host name"},
    {"SpillAfter", HAS_SPILL, "a Spill director"},
};

static void warn_of_no_effect(struct draft *draft, const struct block *block, const char *key,
                              const char *need)
{
    const struct origin *origin = block_given(block, key);

    if (origin)
        WARN(draft, origin, "%s has no effect without %s", key, need);
}

static unsigned features_of(const struct backend_config *backend)
{
    return (backend->check.kind != CHECK_NONE ? HAS_CHECK : 0) |
           (backend->check.kind == CHECK_HTTP ? HAS_HTTP_CHECK : 0) |
           (backend->agent_port ? HAS_AGENT : 0) | (backend->host ? HAS_HOST : 0) |
           (backend->spill ? HAS_SPILL : 0);
}

static void advise_on_backend_keys(struct draft *draft, const struct block *block,
                                   unsigned features)
{
    for (size_t i = 0; i < ARRAY_SIZE(dependences); i++)
        if (!(features & dependences[i].any_of))
            warn_of_no_effect(draft, block, dependences[i].key, dependences[i].need);
}

static void advise_on_service_keys(struct draft *draft, const struct block *block)
{
    const struct service_config *service = &block->as.service;
    unsigned features = 0;

    for (size_t i = 0; i < service->director_count + service->sorter_count; i++)
        features |= features_of(config_backend_at(service, i));
    advise_on_backend_keys(draft, block, features);
    advise_on_backend_keys(draft, block->defaults, features);
    if (!service->priority_count)
        warn_of_no_effect(draft, block, "PriorityAging", "Priority");
    if (!config_has_udp_listen(service)) {
        warn_of_no_effect(draft, block, "SessionTimeout", "Listen udp");
        warn_of_no_effect(draft, block, "Replies", "Listen udp");
    }
    if (service->reserve && draft->conductor.as.conductor.max_connection == UNLIMITED)
        warn_of_no_effect(draft, block, "Reserve", "the conductor's MaxConnection");
    if (service->reserve > service->max_connection)
        WARN(draft, block_given(block, "Reserve"),
             "Reserve %u is more than the service's MaxConnection %u lets it use", service->reserve,
             service->max_connection);
    if (service->director_count && config_has_only_backups(service))
        WARN(draft, &block->origin,
             "every director of service %s is a Backup, so they always serve", service->name);
}

/* An unlimited MaxConnection is the plain case, in which QueueTimeout bounds the wait. */
static void advise_on_connections(struct draft *draft, const struct origin *origin,
                                  const struct service_config *service,
                                  const struct capacity *capacity)
{
    uint32_t limit = service->max_connection;

    if (range_of(limit, capacity->least_slots) == RANGE_UNUSED)
        WARN(draft, origin,
             "MaxConnection %u is below the %u slots of service %s, so some are never used", limit,
             capacity->least_slots, service->name);
    else if (limit != UNLIMITED && !capacity->has_host_names &&
             range_of(capacity->connections, capacity->slots) == RANGE_OVERLOAD)
        WARN(draft, origin,
             "MaxConnection %u is more than twice the %u slot%s of service %s, so a wait "
             "can last %.0f rounds of service",
             limit, capacity->slots, plural(capacity->slots), service->name,
             queueing_rounds(capacity->connections, capacity->slots));
}

static void advise_on_limits(struct draft *draft, const struct block *block,
                             const struct service_config *service, const struct totals *totals)
{
    struct capacity capacity = capacity_of(service, totals);
    const struct service_config *victim = could_lock_out(service, totals);
    const struct origin *limit = block_given(block, "MaxConnection");

    if (!service->guard_count)
        advise_on_connections(draft, limit, service, &capacity);
    else if (!limit && !service->observe && !service->access_rule_count &&
             service->max_per_client == UNLIMITED && totals->max_connection == UNLIMITED)
        WARN(draft, &block->origin, "service %s has no MaxConnection, so its guard only counts",
             service->name);
    if (has_idle_sorter_slots(&capacity) && !capacity.has_host_names)
        WARN(draft, &block->origin,
             "service %s has %u sorter slots but its directors have %u, and "
             "heavy work needs one of each",
             service->name, capacity.sorter_slots, capacity.slots);
    if (victim)
        WARN(draft, &block->origin,
             "service %s could take every free place of the conductor and "
             "lock out %s; give that a Reserve, or this a lower MaxConnection",
             service->name, victim->name);
}

static bool uses_tls(const struct fleet_config *fleet)
{
    for (size_t i = 0; i < fleet->url_count; i++)
        if (strncmp(fleet->urls[i], "https:", strlen("https:")) == 0)
            return true;
    return false;
}

static void advise_on_conductor(struct draft *draft, const struct config *config,
                                const struct totals *totals)
{
    static const char *const tls_keys[] = {"FleetTrust", "FleetCertificate", "FleetKey"};
    const struct block *block = &draft->conductor;
    unsigned cpus = config_usable_cpus();
    enum range range = range_of(config->max_connection, totals->least_slots);

    if (config->workers > cpus)
        WARN(draft, block_given(block, "Workers"),
             "Workers %u is more than the %u usable CPU%s here", config->workers, cpus,
             plural(cpus));
    if (config->mode != MODE_AUTO)
        warn_of_no_effect(draft, block, "ModeThresholds", "Mode auto");
    if (!config->fleet.name)
        warn_of_no_effect(draft, block, "FleetMember", "Fleet");
    for (size_t i = 0; i < ARRAY_SIZE(tls_keys) && !uses_tls(&config->fleet); i++)
        warn_of_no_effect(draft, block, tls_keys[i], "a Fleet at an https URL");
    if (range == RANGE_UNUSED || (range == RANGE_NO_QUEUE && config->service_count > 1))
        WARN(draft, block_given(block, "MaxConnection"),
             "the conductor's MaxConnection %u should be above the %u slots of its services",
             config->max_connection, totals->least_slots);
}

void advise_draft(struct draft *draft, const struct config *config)
{
    struct totals totals = totals_of(config);
    const struct service_config *service = config->services;

    advise_on_conductor(draft, config, &totals);
    for (const struct block *block = draft->conductor.next; block; block = block->next) {
        if (!block->opener)
            continue;
        if (block->opener->kind == SETTING_SERVICE) {
            advise_on_service_keys(draft, block);
            advise_on_limits(draft, block, service++, &totals);
        } else {
            advise_on_backend_keys(draft, block, features_of(&block->as.backend));
        }
    }
}
