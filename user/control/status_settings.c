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

struct settings_memo {
    bool brief;
    struct backend_config defaults;
    struct last_member rows[];
};

struct settings_memo *settings_memo_new(bool brief)
{
    struct settings_memo *memo =
        must_calloc(1, sizeof(*memo) + setting_count * sizeof(memo->rows[0]));

    memo->brief = brief;
    settings_initialize(SCOPE_BACKEND, &memo->defaults);
    return memo;
}

void settings_memo_free(struct settings_memo *memo)
{
    for (size_t i = 0; i < setting_count; i++) {
        free(memo->rows[i].key);
        free(memo->rows[i].member.text);
    }
    free(memo);
}

static const void *field_of(const struct setting *row, const void *fields)
{
    return (const char *)fields + row->offset;
}

static const struct json_writer *member_of(struct settings_memo *memo, const struct setting *row,
                                           const void *fields)
{
    struct last_member *last = &memo->rows[row - settings];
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

static bool goes_without_saying(const struct settings_memo *memo, const struct setting *row,
                                const void *fields)
{
    return memo->brief && row->scope == SCOPE_BACKEND &&
           row->offset != offsetof(struct backend_config, multimax) &&
           memcmp(field_of(row, fields), field_of(row, &memo->defaults), row->size) == 0;
}

static void write_settings(struct json_writer *writer, struct settings_memo *memo, enum scope scope,
                           const void *fields)
{
    bool guard = scope == SCOPE_SERVICE && ((const struct service_config *)fields)->guard_count;

    for (const struct setting *row = settings; row < settings + setting_count; row++)
        if (row->scope == scope && row->type && !row->unlisted &&
            !goes_without_saying(memo, row, fields) && setting_suits(row, guard))
            write_members(writer, member_of(memo, row, fields));
}

void write_conductor_settings(struct json_writer *writer, struct settings_memo *memo,
                              const struct config *config)
{
    write_settings(writer, memo, SCOPE_CONDUCTOR, config);
    if (config->fleet.name)
        write_text(writer, "fleet", config->fleet.name);
}

void write_service_settings(struct json_writer *writer, struct settings_memo *memo,
                            const struct service_config *service)
{
    size_t allowed = 0;

    write_settings(writer, memo, SCOPE_SERVICE, service);
    if (service->idle_timeout.least != service->idle_timeout.most)
        write_number(writer, "idle_timeout_min_ms", service->idle_timeout.least);
    for (size_t i = 0; i < service->access_rule_count; i++)
        allowed += service->access_rules[i].allow;
    write_number(writer, "allow_prefixes", allowed);
    write_number(writer, "deny_prefixes", service->access_rule_count - allowed);
}

void write_backend_settings(struct json_writer *writer, struct settings_memo *memo,
                            const struct backend_config *backend)
{
    write_settings(writer, memo, SCOPE_BACKEND, backend);
    if (backend->multimax_least)
        write_number(writer, "multimax_min", backend->multimax_least);
}
