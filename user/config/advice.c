/* Warnings about a configuration that is valid, and probably not what was meant. */
#include "config/validate.h"

#include <string.h>

#include "base/memory.h"
#include "config/relations.h"
#include "config/text.h"

static bool has_check(const struct backend_config *backend)
{
    return backend->check.kind != CHECK_NONE;
}

static bool has_http_check(const struct backend_config *backend)
{
    return backend->check.kind == CHECK_HTTP;
}

static bool has_agent(const struct backend_config *backend)
{
    return backend->agent_port != 0;
}

static bool can_go_down(const struct backend_config *backend)
{
    return has_check(backend) || has_agent(backend);
}

static bool has_host(const struct backend_config *backend)
{
    return backend->host != NULL;
}

static bool spills(const struct backend_config *backend)
{
    return backend->spill;
}

static const struct dependence {
    const char *key;
    bool (*is_met)(const struct backend_config *backend);
    const char *need;
} dependences[] = {
    {"CheckPort", has_check, "Check"},
    {"CheckHost", has_http_check, "Check http"},
    {"CheckStatus", has_http_check, "Check http"},
    {"CheckInterval", has_check, "Check"},
    {"CheckDownInterval", has_check, "Check"},
    {"CheckTimeout", has_check, "Check"},
    {"CheckRise", has_check, "Check"},
    {"CheckFall", has_check, "Check"},
    {"CheckJitter", has_check, "Check"},
    {"CheckStall", has_check, "Check"},
    {"CheckPassive", has_check, "Check"},
    {"OnDown", can_go_down, "Check or Agent"},
    {"AgentInterval", has_agent, "Agent"},
    {"AgentSend", has_agent, "Agent"},
    {"ResolveInterval", has_host, "a host name"},
    {"ResolveFamily", has_host, "a host name"},
    {"SpillAfter", spills, "a Spill director"},
};

static void warn_of_no_effect(struct draft *draft, const struct block *block, const char *key,
                              const char *need)
{
    const struct origin *origin = block_given(block, key);

    if (origin)
        report_warning(&draft->report, origin,
                       must_format("%s has no effect without %s", key, need));
}

static void advise_on_backend_keys(struct draft *draft, const struct block *block)
{
    for (size_t i = 0; i < ARRAY_SIZE(dependences); i++)
        if (!dependences[i].is_met(&block->as.backend))
            warn_of_no_effect(draft, block, dependences[i].key, dependences[i].need);
}

static bool is_met_anywhere(const struct dependence *dependence,
                            const struct service_config *service)
{
    for (size_t i = 0; i < service->director_count + service->sorter_count; i++)
        if (dependence->is_met(config_backend_at(service, i)))
            return true;
    return false;
}

static void advise_on_service_keys(struct draft *draft, const struct block *block)
{
    const struct service_config *service = &block->as.service;

    for (size_t i = 0; i < ARRAY_SIZE(dependences); i++) {
        if (is_met_anywhere(&dependences[i], service))
            continue;
        warn_of_no_effect(draft, block, dependences[i].key, dependences[i].need);
        warn_of_no_effect(draft, block->defaults, dependences[i].key, dependences[i].need);
    }
    if (!service->priority_count)
        warn_of_no_effect(draft, block, "PriorityAging", "Priority");
    if (!config_has_udp_listen(service)) {
        warn_of_no_effect(draft, block, "SessionTimeout", "Listen udp");
        warn_of_no_effect(draft, block, "Replies", "Listen udp");
    }
    if (service->reserve && draft->conductor.as.conductor.max_connection == UNLIMITED)
        warn_of_no_effect(draft, block, "Reserve", "the conductor's MaxConnection");
    if (service->reserve > service->max_connection)
        report_warning(&draft->report, block_given(block, "Reserve"),
                       must_format("Reserve %u is more than the service's MaxConnection %u lets "
                                   "it use",
                                   service->reserve, service->max_connection));
    if (service->director_count && config_has_only_backups(service))
        report_warning(&draft->report, &block->origin,
                       must_format("every director of service %s is a Backup, so they always serve",
                                   service->name));
}

/* An unlimited MaxConnection is the plain case, in which QueueTimeout bounds the wait. */
static char *connections_remark(const struct service_config *service,
                                const struct capacity *capacity)
{
    uint32_t limit = service->max_connection;

    if (range_of(limit, capacity->least_slots) == RANGE_UNUSED)
        return must_format("MaxConnection %u is below the %u slots of service %s, so some are "
                           "never used",
                           limit, capacity->least_slots, service->name);
    if (limit == UNLIMITED || capacity->has_host_names ||
        range_of(capacity->connections, capacity->slots) != RANGE_OVERLOAD)
        return NULL;
    return must_format("MaxConnection %u is more than twice the %u slot%s of service %s, so a wait "
                       "can last %.0f rounds of service",
                       limit, capacity->slots, plural(capacity->slots), service->name,
                       queueing_rounds(capacity->connections, capacity->slots));
}

static char *guard_remark(const struct draft *draft, const struct block *block)
{
    const struct service_config *service = &block->as.service;

    if (block_given(block, "MaxConnection") || service->observe || service->access_rule_count ||
        service->max_per_client != UNLIMITED ||
        draft->conductor.as.conductor.max_connection != UNLIMITED)
        return NULL;
    return must_format("service %s has no MaxConnection, so its guard only counts", service->name);
}

static void advise_on_limits(struct draft *draft, const struct block *block,
                             const struct service_config *service, const struct totals *totals)
{
    struct capacity capacity = capacity_of(service, totals);
    const struct service_config *victim = could_lock_out(service, totals);

    if (service->guard_count)
        report_warning(&draft->report, &block->origin, guard_remark(draft, block));
    else
        report_warning(&draft->report, block_given(block, "MaxConnection"),
                       connections_remark(service, &capacity));
    if (has_idle_sorter_slots(&capacity) && !capacity.has_host_names)
        report_warning(&draft->report, &block->origin,
                       must_format("service %s has %u sorter slots but its directors have %u, and "
                                   "heavy work needs one of each",
                                   service->name, capacity.sorter_slots, capacity.slots));
    if (victim)
        report_warning(
            &draft->report, &block->origin,
            must_format("service %s could take every free place of the conductor and "
                        "lock out %s; give that a Reserve, or this a lower MaxConnection",
                        service->name, victim->name));
}

static void advise_on_conductor(struct draft *draft, const struct config *config,
                                const struct totals *totals)
{
    enum range range = range_of(config->max_connection, totals->least_slots);

    if (range == RANGE_UNUSED || (range == RANGE_NO_QUEUE && config->service_count > 1))
        report_warning(&draft->report, block_given(&draft->conductor, "MaxConnection"),
                       must_format("the conductor's MaxConnection %u should be above the %u slots "
                                   "of its services",
                                   config->max_connection, totals->least_slots));
}

static bool uses_tls(const struct fleet_config *fleet)
{
    for (size_t i = 0; i < fleet->url_count; i++)
        if (strncmp(fleet->urls[i], "https:", strlen("https:")) == 0)
            return true;
    return false;
}

static void advise_on_conductor_keys(struct draft *draft, const struct config *config)
{
    static const char *const tls_keys[] = {"FleetTrust", "FleetCertificate", "FleetKey"};
    const struct block *block = &draft->conductor;
    unsigned cpus = config_usable_cpus();

    if (config->workers > cpus)
        report_warning(&draft->report, block_given(block, "Workers"),
                       must_format("Workers %u is more than the %u usable CPU%s here",
                                   config->workers, cpus, plural(cpus)));
    if (config->mode != MODE_AUTO)
        warn_of_no_effect(draft, block, "ModeThresholds", "Mode auto");
    if (!config->fleet.name)
        warn_of_no_effect(draft, block, "FleetMember", "Fleet");
    for (size_t i = 0; i < ARRAY_SIZE(tls_keys) && !uses_tls(&config->fleet); i++)
        warn_of_no_effect(draft, block, tls_keys[i], "a Fleet at an https URL");
}

void advise_draft(struct draft *draft, const struct config *config)
{
    struct totals totals = totals_of(config);
    const struct service_config *service = config->services;

    advise_on_conductor_keys(draft, config);
    advise_on_conductor(draft, config, &totals);
    for (const struct block *block = draft->conductor.next; block; block = block->next) {
        if (!block->opener)
            continue;
        if (block->opener->kind == SETTING_SERVICE) {
            advise_on_service_keys(draft, block);
            advise_on_limits(draft, block, service++, &totals);
        } else {
            advise_on_backend_keys(draft, block);
        }
    }
}
