#include "control/status.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <penstock/version.h>

#include "base/memory.h"
#include "config/settings.h"
#include "control/figures.h"

/* Most blocks have most of their values in common, so each key's last member is kept. */
struct last_member {
    const void *field; /* the value that `member` was written from */
    char *key;
    struct json_writer member;
};

struct status_options {
    bool brief;
    struct backend_config defaults;
    struct last_member *last; /* one for each row of the settings */
};

typedef void backend_writer(struct json_writer *writer, const struct status_options *options,
                            const struct backend_view *backend);

static const char *const admin_state_names[] = {
    [ADMIN_ACTIVE] = "active",
    [ADMIN_DRAINING] = "draining",
    [ADMIN_REMOVED] = "removed",
};

static const void *field_of(const struct setting *row, const void *fields)
{
    return (const char *)fields + row->offset;
}

static const struct json_writer *member_of(const struct status_options *options,
                                           const struct setting *row, const void *fields)
{
    struct last_member *last = &options->last[row - settings];
    const void *field = field_of(row, fields);

    if (last->field && memcmp(last->field, field, row->size) == 0)
        return &last->member;
    if (!last->key)
        last->key = must_format("%s%s", row->name, row->type->json_suffix ?: "");
    last->field = field;
    last->member.size = 0;
    write_json(&last->member, last->key, setting_describe(row, fields));
    return &last->member;
}

static bool is_omitted_default(const struct status_options *options, const struct setting *row,
                               const void *fields)
{
    return options->brief && row->scope == SCOPE_BACKEND &&
           row->offset != offsetof(struct backend_config, multimax) &&
           memcmp(field_of(row, fields), field_of(row, &options->defaults), row->size) == 0;
}

static void write_settings(struct json_writer *writer, const struct status_options *options,
                           enum scope scope, const void *fields)
{
    bool guard = scope == SCOPE_SERVICE && ((const struct service_config *)fields)->guard_count;

    for (const struct setting *row = settings; row < settings + setting_count; row++)
        if (row->scope == scope && row->type && !row->unlisted &&
            !is_omitted_default(options, row, fields) && setting_suits(row, guard))
            write_members(writer, member_of(options, row, fields));
}

static void write_numbers(struct json_writer *writer, const char *key, const uint64_t *numbers,
                          size_t count)
{
    write_open(writer, key, '[');
    for (size_t i = 0; i < count; i++)
        write_number(writer, NULL, numbers[i]);
    write_close(writer, ']');
}

static void write_histogram(struct json_writer *writer, const char *key,
                            const struct histogram *histogram)
{
    write_open(writer, key, '{');
    write_numbers(writer, "counts", histogram->counts, HISTOGRAM_BUCKETS);
    write_number(writer, "sum_ms", histogram->sum);
    write_close(writer, '}');
}

static bool is_left_out(const struct status_options *options, const struct figure *figure,
                        const void *view, size_t part)
{
    return options->brief && figure->rare && figure_value(figure, view, part) == 0;
}

static void write_parts(struct json_writer *writer, const struct status_options *options,
                        const struct figure *figure, const void *view)
{
    write_open(writer, figure->status, '{');
    for (size_t i = 0; i < figure->part_count; i++)
        if (figure->parts[i].name && !is_left_out(options, figure, view, i))
            write_number(writer, figure->parts[i].name, figure_value(figure, view, i));
    write_close(writer, '}');
}

static void write_figure(struct json_writer *writer, const struct status_options *options,
                         const struct figure *figure, const void *view)
{
    if (figure->kind == FIGURE_FLAG)
        write_flag(writer, figure->status, figure_value(figure, view, 0));
    else if (figure->kind == FIGURE_HISTOGRAM)
        write_histogram(writer, figure->status, figure_histogram(figure, view));
    else if (figure->kind == FIGURE_LIMIT)
        write_limit(writer, figure->status, figure_value(figure, view, 0));
    else if (figure->label)
        write_parts(writer, options, figure, view);
    else if (!is_left_out(options, figure, view, 0))
        write_number(writer, figure->status, figure_value(figure, view, 0));
}

static void write_figures(struct json_writer *writer, const struct status_options *options,
                          const struct figure_table *table, const void *view)
{
    for (const struct figure *row = table->rows; row < table->rows + table->count; row++)
        if (row->status && figure_applies(row, view))
            write_figure(writer, options, row, view);
}

static void open_named(struct json_writer *writer, const char *name, enum admin_state admin_state)
{
    write_open(writer, NULL, '{');
    write_text(writer, "name", name);
    write_text(writer, "state", admin_state_names[admin_state]);
}

static void write_agent(struct json_writer *writer, const struct agent_advice *advice)
{
    static const char *const mode_names[] = {
        [AGENT_READY] = "ready",
        [AGENT_DRAIN] = "drain",
        [AGENT_MAINT] = "maint",
    };

    write_open(writer, "agent", '{');
    write_number(writer, "percent", advice->percent);
    write_number(writer, "maxconn", advice->maxconn);
    write_text(writer, "mode", mode_names[advice->mode]);
    write_flag(writer, "down", advice->down);
    write_close(writer, '}');
}

static void write_backend(struct json_writer *writer, const struct status_options *options,
                          const struct backend_view *backend)
{
    write_settings(writer, options, SCOPE_BACKEND, &backend->config);
    if (backend->config.multimax_least)
        write_number(writer, "multimax_min", backend->config.multimax_least);
    write_figures(writer, options, &backend_figures, backend);
    if (!config_has_address(&backend->config))
        return;
    write_text(writer, "address", backend_address_text(backend).text);
    if (backend->config.host)
        write_text(writer, "host", backend->config.host);
    write_text(writer, "health", health_states[backend->health].name);
    if (backend->health_detail[0] || !options->brief)
        write_text(writer, "health_detail", backend->health_detail);
    if (backend->config.agent_port)
        write_agent(writer, &backend->agent);
    write_text(writer, "lane", backend->relay_reason == NO_RELAY_REASON ? "kernel" : "relay");
    if (backend->relay_reason != NO_RELAY_REASON) {
        write_text(writer, "lane_reason", relay_reasons[backend->relay_reason].name);
        write_text(writer, "lane_detail", relay_reasons[backend->relay_reason].text);
    }
}

static void write_backends(struct json_writer *writer, const struct status_options *options,
                           const struct service_view *service, backend_writer *write_one)
{
    for (int sorters = 0; sorters < 2; sorters++) {
        write_open(writer, sorters ? "sorters" : "directors", '[');
        for (size_t i = 0; i < service->backend_count; i++) {
            const struct backend_view *backend = &service->backends[i];

            if (backend->sorter != sorters)
                continue;
            open_named(writer, backend->config.name, backend->admin_state);
            write_one(writer, options, backend);
            write_close(writer, '}');
        }
        write_close(writer, ']');
    }
}

static void write_addresses(struct json_writer *writer, const char *key,
                            const struct listen_config *listens, size_t count, bool heavy)
{
    write_open(writer, key, '[');
    for (size_t i = 0; i < count; i++)
        if (listens[i].heavy == heavy)
            write_text(writer, NULL, config_listen_text(&listens[i]).text);
    write_close(writer, ']');
}

static void write_service(struct json_writer *writer, const struct status_options *options,
                          const struct service_view *service)
{
    const struct service_config *config = &service->config;
    size_t allowed = 0;

    open_named(writer, config->name, service->admin_state);
    write_addresses(writer, "listen", config->listens, config->listen_count, false);
    write_addresses(writer, "sort_listen", config->listens, config->listen_count, true);
    if (config->guard_count)
        write_addresses(writer, "guard", config->guards, config->guard_count, false);
    write_settings(writer, options, SCOPE_SERVICE, config);
    if (config->idle_timeout.least != config->idle_timeout.most)
        write_number(writer, "idle_timeout_min_ms", config->idle_timeout.least);
    for (size_t i = 0; i < config->access_rule_count; i++)
        allowed += config->access_rules[i].allow;
    write_number(writer, "allow_prefixes", allowed);
    write_number(writer, "deny_prefixes", config->access_rule_count - allowed);
    write_figures(writer, options, &service_figures, service);
    write_backends(writer, options, service, write_backend);
    write_close(writer, '}');
}

static void write_pools(struct json_writer *writer, const struct view *view)
{
    write_open(writer, "pools", '{');
    for (int kind = 0; kind < POOL_KINDS; kind++) {
        write_open(writer, protocols[kind].name, '{');
        write_number(writer, "min", view->config.pools[kind].least);
        write_limit(writer, "max", view->config.pools[kind].most);
        write_number(writer, "step", view->config.pools[kind].step);
        write_number(writer, "in_use", view->pools[kind].in_use);
        write_number(writer, "capacity", view->pools[kind].capacity);
        write_close(writer, '}');
    }
    write_close(writer, '}');
}

void status_write(struct json_writer *writer, const struct view *view, const char *instance,
                  bool brief)
{
    AUTO_FREE struct last_member *last = must_calloc(setting_count, sizeof(*last));
    const struct status_options *options =
        &(struct status_options){brief, config_default_service().defaults, last};

    write_text(writer, "instance", instance);
    write_text(writer, "version", PENSTOCK_VERSION);
    write_number(writer, "pid", (uint64_t)getpid());
    write_number(writer, "uptime_ms", view->uptime_ms);
    write_settings(writer, options, SCOPE_CONDUCTOR, &view->config);
    if (view->config.fleet.name)
        write_text(writer, "fleet", view->config.fleet.name);
    write_figures(writer, options, &conductor_figures, view);
    write_text(writer, "current_mode", modes[view->mode].name);
    write_pools(writer, view);
    if (view->ebpf_error)
        write_text(writer, "ebpf_error", view->ebpf_error);
    if (view->config_error)
        write_text(writer, "config_error", view->config_error);
    write_numbers(writer, "histogram_bounds_ms", histogram_bounds, HISTOGRAM_BUCKETS - 1);
    write_open(writer, "services", '[');
    for (size_t i = 0; i < view->service_count; i++)
        write_service(writer, options, &view->services[i]);
    write_close(writer, ']');
    for (size_t i = 0; i < setting_count; i++) {
        free(last[i].key);
        free(last[i].member.text);
    }
}

static uint64_t total_multimax(const struct service_view *service, bool sorters)
{
    uint64_t total = 0;
    bool only_backups = true;

    for (size_t i = 0; i < service->backend_count; i++)
        only_backups &= service->backends[i].sorter || service->backends[i].config.backup;
    for (size_t i = 0; i < service->backend_count; i++)
        if (service->backends[i].sorter == sorters &&
            service->backends[i].admin_state == ADMIN_ACTIVE &&
            (!service->backends[i].config.backup || only_backups))
            total += service->backends[i].config.multimax;
    return sorters ? total : MIN(total, service->config.total_multimax);
}

static void write_backend_capacity(struct json_writer *writer, const struct status_options *,
                                   const struct backend_view *backend)
{
    write_limit(writer, "multimax", backend->config.multimax);
}

static void write_service_capacity(struct json_writer *writer, const struct service_view *service)
{
    const struct service_config *config = &service->config;

    open_named(writer, config->name, service->admin_state);
    write_limit(writer, "multimax",
                config->guard_count ? config->max_connection : total_multimax(service, false));
    write_limit(writer, "sorter_multimax", total_multimax(service, true));
    write_limit(writer, "max_connection", config->max_connection);
    write_limit(writer, "max_queue", config->guard_count ? 0 : config->max_queue);
    write_limit(writer, "listen_backlog", config->listen_backlog);
    write_number(writer, "running", service->running);
    write_number(writer, "waiting", service->waiting);
    write_backends(writer, NULL, service, write_backend_capacity);
    write_close(writer, '}');
}

void status_write_capacity(struct json_writer *writer, const struct view *view)
{
    write_limit(writer, "max_connection", view->config.max_connection);
    write_open(writer, "services", '[');
    for (size_t i = 0; i < view->service_count; i++)
        write_service_capacity(writer, &view->services[i]);
    write_close(writer, ']');
}
