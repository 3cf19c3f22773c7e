/* What can be done with a finished configuration: change it, describe it and free it. */
#include "config/config.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/array.h"
#include "config/conflicts.h"
#include "config/settings.h"
#include "config/targets.h"
#include "config/text.h"

struct resolved_target {
    struct config_target target;
    enum scope scope;
    void *fields;
};

struct backend_config *config_backend_at(const struct service_config *service, size_t index)
{
    if (index < service->director_count)
        return &service->directors[index];
    return &service->sorters[index - service->director_count];
}

bool config_has_sort_listen(const struct service_config *service)
{
    for (size_t i = 0; i < service->listen_count; i++)
        if (service->listens[i].heavy)
            return true;
    return false;
}

bool config_has_udp_listen(const struct service_config *service)
{
    for (size_t i = 0; i < service->listen_count; i++)
        if (service->listens[i].udp)
            return true;
    return false;
}

static int compare_addresses(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct address));
}

void config_index_listens(struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++)
        for (size_t j = 0; j < config->services[i].listen_count; j++)
            APPEND(config->listened, config->listened_count) =
                config->services[i].listens[j].endpoint.address;
    if (config->listened)
        qsort(config->listened, config->listened_count, sizeof(struct address), compare_addresses);
}

bool config_listens_on(const struct config *config, const struct address *address)
{
    return config->listened && bsearch(address, config->listened, config->listened_count,
                                       sizeof(*address), compare_addresses);
}

unsigned config_usable_cpus(void)
{
    cpu_set_t sets[8]; /* Linux supports 8192 CPUs */

    return sched_getaffinity(0, sizeof(sets), sets) ? 1 : (unsigned)CPU_COUNT_S(sizeof(sets), sets);
}

void config_keep_fixed(const struct config *running, struct config *config, FILE *messages)
{
    for (const struct setting *row = settings; row < settings + setting_count; row++) {
        if (!row->needs_restart)
            continue;
        AUTO_FREE char *kept = setting_text(row, running);
        AUTO_FREE char *wanted = setting_text(row, config);

        if (strcmp(kept, wanted) != 0)
            fprintf(messages, "%s keeps its value: it needs a restart%s\n", row->key,
                    row->offset == offsetof(struct config, max_flows) ? "" : " or a takeover");
        memcpy((char *)config + row->offset, (const char *)running + row->offset, row->size);
    }
}

bool config_has_only_backups(const struct service_config *service)
{
    for (size_t i = 0; i < service->director_count; i++)
        if (!service->directors[i].backup)
            return false;
    return true;
}

struct backend_config config_copy_backend(const struct backend_config *backend)
{
    struct backend_config copy = *backend;

    copy.sources = NULL;
    copy.source_count = 0;
    for (size_t i = 0; i < backend->source_count; i++)
        APPEND(copy.sources, copy.source_count) = backend->sources[i];
    return copy;
}

void config_free_backend(struct backend_config *backend)
{
    free(backend->sources);
    backend->sources = NULL;
    backend->source_count = 0;
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->service_count; i++) {
        struct service_config *service = &config->services[i];

        for (size_t j = 0; j < service->director_count + service->sorter_count; j++)
            config_free_backend(config_backend_at(service, j));
        config_free_backend(&service->defaults);
        free(service->guards);
        free(service->listens);
        free(service->directors);
        free(service->sorters);
        free(service->access_rules);
        free(service->priorities);
        free(service->proxies);
    }
    free(config->services);
    free(config->listened);
    targets_free(config);
    free(config);
}

static char *resolve(const struct config *config, const char *target, struct resolved_target *found)
{
    *found = (struct resolved_target){.scope = SCOPE_CONDUCTOR, .fields = (struct config *)config};

    char *fault = config_resolve(config, target, &found->target);

    if (fault || found->target.service < 0)
        return fault;
    found->scope = SCOPE_SERVICE;
    found->fields = &config->services[found->target.service];
    if (found->target.backend >= 0) {
        found->scope = SCOPE_BACKEND;
        found->fields = config_backend_at(found->fields, (size_t)found->target.backend);
    }
    return NULL;
}

const char *config_key_name(const char *key)
{
    const struct setting *setting = setting_find(key, SCOPE_BACKEND);

    return setting ? setting->key : NULL;
}

char *config_value(const struct config *config, const char *target, const char *key)
{
    struct resolved_target resolved;
    AUTO_FREE char *fault = resolve(config, target, &resolved);
    const struct setting *setting = setting_find(key, resolved.scope);

    if (fault || !setting || !setting->type || setting->scope != resolved.scope)
        return NULL;
    return setting_text(setting, resolved.fields);
}

static char *wrong_target(const struct config *config, const struct resolved_target *resolved,
                          const struct setting *setting)
{
    int index = resolved->target.service;
    const struct service_config *service = &config->services[index < 0 ? 0 : index];

    if (setting->scope == SCOPE_CONDUCTOR)
        return must_format("%s is a key of the conductor; use the target conductor", setting->key);
    if (setting->scope == SCOPE_SERVICE)
        return must_format("%s is a key of a service; use the target SERVICE, as in %s",
                           setting->key, service->name);
    return must_format("%s is a key of a backend; use the target SERVICE/BACKEND, as in %s/%s",
                       setting->key, service->name,
                       service->director_count ? service->directors[0].name : "NAME");
}

static char *find_conflict(const struct config *config, const struct resolved_target *resolved)
{
    if (resolved->scope == SCOPE_CONDUCTOR)
        return reserve_conflict(config);
    const struct service_config *service = &config->services[resolved->target.service];

    if (resolved->scope == SCOPE_BACKEND) {
        const struct backend_config *backend = resolved->fields;
        AUTO_FREE char *name = must_format("%s/%s", service->name, backend->name);

        return fault_about(
            name, " ",
            backend_conflict(service, backend,
                             (size_t)resolved->target.backend >= service->director_count));
    }
    return fault_about(service->name, " ", service_conflict(service)) ?: reserve_conflict(config);
}

static char *store_unless_in_conflict(struct config *config, const struct resolved_target *resolved,
                                      const struct setting *setting, const char *value)
{
    AUTO_FREE char *was = setting_text(setting, resolved->fields);
    char *fault = setting_store(setting, resolved->fields, value);

    if (fault)
        return fault;
    fault = find_conflict(config, resolved);
    if (fault)
        free(setting_store(setting, resolved->fields, was));
    return fault;
}

/* Checked before storing, since the old list may be too long to save as text for an undo. */
static char *store_rules(struct config *config, struct service_config *service,
                         const struct setting *setting, const char *value)
{
    AUTO_FREE struct words *words = split_words(value);
    size_t count = strcasecmp(value, "none") == 0 ? 0 : words->count;

    for (size_t i = 0; i < config->service_count; i++)
        count += config->services[i].access_rule_count;
    for (size_t i = 0; i < service->access_rule_count; i++)
        count -= service->access_rules[i].allow == (setting->kind == SETTING_ALLOW);
    if (count > CONFIG_ACCESS_RULES_MAX)
        return must_format("more than %d Allow and Deny prefixes", CONFIG_ACCESS_RULES_MAX);
    return setting_store(setting, service, value);
}

char *config_set(struct config *config, const char *target, const char *key, const char *value,
                 struct config_target *changed)
{
    struct resolved_target resolved;
    char *fault = resolve(config, target, &resolved);

    if (fault)
        return fault;
    const struct setting *setting =
        setting_find(key, resolved.scope) ?: setting_find(key, SCOPE_BACKEND);

    if (!setting)
        return setting_unknown(key);
    if (resolved.target.service >= 0)
        fault = fault_about(
            target, " ",
            key_conflict(setting, config->services[resolved.target.service].guard_count));
    if (fault)
        return fault;
    if (!setting->live)
        return must_format("%s cannot be changed live; it needs a %s", setting->key,
                           setting->needs_restart ? "restart" : "reload");
    if (setting->scope != resolved.scope)
        return wrong_target(config, &resolved, setting);
    if (!value[0] && setting->type == &switch_type)
        value = "yes";
    if (setting->kind == SETTING_ALLOW || setting->kind == SETTING_DENY)
        fault = store_rules(config, resolved.fields, setting, value);
    else
        fault = store_unless_in_conflict(config, &resolved, setting, value);
    if (!fault)
        *changed = resolved.target;
    return fault;
}
