#include "control/status_settings.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/settings.h"

struct last_member {
    const void *field; /* the value that `member` was written from */
    char *key;
    struct json_writer member;
};

struct settings_cache {
    bool brief;
    struct backend_config defaults;
    struct last_member rows[];
};

struct settings_cache *settings_cache_new(bool brief)
{
    struct settings_cache *cache =
        must_calloc(1, sizeof(*cache) + setting_count * sizeof(cache->rows[0]));

    cache->brief = brief;
    settings_initialize(SCOPE_BACKEND, &cache->defaults);
    return cache;
}

void settings_cache_free(struct settings_cache *cache)
{
    for (size_t i = 0; i < setting_count; i++) {
        free(cache->rows[i].key);
        free(cache->rows[i].member.text);
    }
    free(cache);
}

static const void *field_of(const struct setting *row, const void *fields)
{
    return (const char *)fields + row->offset;
}

static const struct json_writer *member_of(struct settings_cache *cache, const struct setting *row,
                                           const void *fields)
{
    struct last_member *last = &cache->rows[row - settings];
    const void *field = field_of(row, fields);

    if (last->field && memcmp(last->field, field, row->size) == 0)
        return &last->member;
    if (!last->key)
        last->key =
            must_format("%s%s", row->name, row->type->json_suffix ? row->type->json_suffix : "");
    last->field = field;
    last->member.size = 0;
    write_json(&last->member, last->key, setting_describe(row, fields));
    return &last->member;
}

static bool is_omitted_default(const struct settings_cache *cache, const struct setting *row,
                               const void *fields)
{
    return cache->brief && row->scope == SCOPE_BACKEND &&
           row->offset != offsetof(struct backend_config, multimax) &&
           memcmp(field_of(row, fields), field_of(row, &cache->defaults), row->size) == 0;
}

static void write_settings(struct json_writer *writer, struct settings_cache *cache,
                           enum scope scope, const void *fields)
{
    bool guard = scope == SCOPE_SERVICE && ((const struct service_config *)fields)->guard_count;

    for (const struct setting *row = settings; row < settings + setting_count; row++)
        if (row->scope == scope && row->type && !row->unlisted &&
            !is_omitted_default(cache, row, fields) && setting_suits(row, guard))
            write_members(writer, member_of(cache, row, fields));
}

void write_conductor_settings(struct json_writer *writer, struct settings_cache *cache,
                              const struct config *config)
{
    write_settings(writer, cache, SCOPE_CONDUCTOR, config);
    if (config->fleet.name)
        write_text(writer, "fleet", config->fleet.name);
}

void write_service_settings(struct json_writer *writer, struct settings_cache *cache,
                            const struct service_config *service)
{
    size_t allowed = 0;

    write_settings(writer, cache, SCOPE_SERVICE, service);
    if (service->idle_timeout.least != service->idle_timeout.most)
        write_number(writer, "idle_timeout_min_ms", service->idle_timeout.least);
    for (size_t i = 0; i < service->access_rule_count; i++)
        allowed += service->access_rules[i].allow;
    write_number(writer, "allow_prefixes", allowed);
    write_number(writer, "deny_prefixes", service->access_rule_count - allowed);
}

void write_backend_settings(struct json_writer *writer, struct settings_cache *cache,
                            const struct backend_config *backend)
{
    write_settings(writer, cache, SCOPE_BACKEND, backend);
    if (backend->multimax_least)
        write_number(writer, "multimax_min", backend->multimax_least);
}
