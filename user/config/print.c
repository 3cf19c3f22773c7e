/* From a configuration back to the text of a file. */
#include "config/config.h"

#include <string.h>

#include "base/memory.h"
#include "config/settings.h"
#include "config/values.h"

/* Where a key and its value are printed: on a line of their own, or after a backend's address. */
struct layout {
    const char *before;
    const char *after;
};

static const struct layout at_margin = {"", "\n"};
static const struct layout indented = {"    ", "\n"};
static const struct layout in_line = {" ", ""};

/* A byte comparison does for most keys. MultiMax keeps part of its value outside its field. */
static bool is_plainly_implied(const struct setting *row, const void *fields, const void *implied)
{
    return row->type != &multimax_type &&
           memcmp((const char *)fields + row->offset, (const char *)implied + row->offset,
                  row->size) == 0;
}

static bool print_values(enum scope scope, const void *fields, const void *implied,
                         const struct layout *layout, FILE *out)
{
    bool printed = false;

    for (const struct setting *row = settings; row < settings + setting_count; row++) {
        if (row->scope != scope || row->kind != SETTING_VALUE ||
            is_plainly_implied(row, fields, implied))
            continue;
        AUTO_FREE char *text = setting_text(row, fields);
        AUTO_FREE char *unsaid = setting_text(row, implied);
        /* A backend without a limit draws a warning, unless that is spelled out. */
        bool spelled_out =
            layout == &in_line && row->type == &multimax_type && !strcmp(text, "unlimited");

        if (spelled_out || strcmp(text, unsaid) != 0) {
            fprintf(out, "%s%s %s%s", layout->before, row->key, text, layout->after);
            printed = true;
        }
    }
    return printed;
}

static void print_sources(const struct backend_config *backend, const char *indent, FILE *out)
{
    if (!backend->source_count)
        return;
    fprintf(out, "%sSource", indent);
    for (size_t i = 0; i < backend->source_count; i++)
        fprintf(out, " %s", address_text(&backend->sources[i]).text);
    fputc('\n', out);
}

static bool inherits_sources(const struct backend_config *backend,
                             const struct backend_config *defaults)
{
    size_t matched = 0;

    for (size_t i = 0; i < defaults->source_count; i++) {
        const struct address *source = &defaults->sources[i];

        if ((backend->host ||
             address_is_ipv4(source) == address_is_ipv4(&backend->endpoint.address)) &&
            (matched == backend->source_count ||
             !address_equal(source, &backend->sources[matched++])))
            return false;
    }
    return matched == backend->source_count;
}

static void print_backend(const struct service_config *service, size_t index, FILE *out)
{
    const struct backend_config *backend = config_backend_at(service, index);

    fprintf(out, "    %s %s", index < service->director_count ? "Director" : "Sorter",
            backend->name);
    if (config_has_address(backend))
        fprintf(out, " %s", config_backend_text(backend).text);
    print_values(SCOPE_BACKEND, backend, &service->defaults, &in_line, out);
    fputc('\n', out);
    if (!inherits_sources(backend, &service->defaults))
        print_sources(backend, "        ", out);
}

static void print_service(const struct service_config *service,
                          const struct service_config *initial, FILE *out)
{
    fprintf(out, "Service %s\n", service->name);
    for (size_t i = 0; i < service->guard_count; i++)
        fprintf(out, "    Guard %s\n", config_listen_text(&service->guards[i]).text);
    for (size_t i = 0; i < service->listen_count; i++)
        fprintf(out, "    %s %s\n", service->listens[i].heavy ? "SortListen" : "Listen",
                config_listen_text(&service->listens[i]).text);
    print_values(SCOPE_SERVICE, service, initial, &indented, out);
    for (size_t i = 0; i < service->access_rule_count; i++)
        fprintf(out, "    %s %s\n", service->access_rules[i].allow ? "Allow" : "Deny",
                config_prefix_text(&service->access_rules[i].prefix).text);
    print_values(SCOPE_BACKEND, &service->defaults, &initial->defaults, &indented, out);
    print_sources(&service->defaults, indented.before, out);
    for (size_t i = 0; i < service->director_count + service->sorter_count; i++)
        print_backend(service, i, out);
}

void config_print(const struct config *config, FILE *out)
{
    struct service_config initial = config_default_service();
    struct config conductor = {};

    settings_initialize(SCOPE_CONDUCTOR, &conductor);
    bool has_head = print_values(SCOPE_CONDUCTOR, config, &conductor, &at_margin, out);

    for (size_t i = 0; i < config->service_count; i++) {
        if (i > 0 || has_head)
            fputc('\n', out);
        print_service(&config->services[i], &initial, out);
    }
}
