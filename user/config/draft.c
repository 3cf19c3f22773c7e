#include "config/draft.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/array.h"
#include "config/lists.h"
#include "config/targets.h"
#include "config/text.h"
#include "config/validate.h"

void draft_fail(struct draft *draft, char *cause)
{
    report_error(&draft->report, &draft->origin, cause);
}

bool draft_count(struct draft *draft, size_t *count, size_t limit, const char *things)
{
    if (++*count <= limit)
        return true;
    report_stop(&draft->report, &draft->origin, must_format("more than %zu %s", limit, things));
    return false;
}

static bool is_service(const struct block *block)
{
    return block->defaults != NULL;
}

struct block_title block_title(const struct block *block)
{
    struct block_title title = {"the conductor"};

    if (is_service(block))
        snprintf(title.text, sizeof(title.text), "service %s", block->as.service.name);
    else if (block->opener)
        snprintf(title.text, sizeof(title.text), "%s %s",
                 block->opener->kind == SETTING_SORTER ? "sorter" : "director",
                 block->as.backend.name);
    else if (block->parent)
        snprintf(title.text, sizeof(title.text), "the defaults of service %s",
                 block->parent->as.service.name);
    return title;
}

void draft_init(struct draft *draft, const char *name)
{
    *draft = (struct draft){.origin.name = name, .last = &draft->conductor};
    draft->conductor.origin = draft->origin;
    settings_initialize(SCOPE_CONDUCTOR, &draft->conductor.as);
}

static struct block *add_block(struct draft *draft, struct block *parent,
                               const struct setting *opener)
{
    struct block *block = must_calloc(1, sizeof(*block));

    block->opener = opener;
    block->origin = draft->origin;
    block->parent = parent;
    block->incomplete = draft->report.muted;
    draft->last->next = block;
    draft->last = block;
    return block;
}

static char *check_name(const struct block *block, const char *name)
{
    if (strlen(name) > CONFIG_NAME_MAX)
        return must_format("the name %s is longer than %d characters", quote(name).text,
                           CONFIG_NAME_MAX);
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(c == name ? "_" : "_-.", *c))
            return must_format("%s is not a name: use letters, digits, -, _ and ., and start "
                               "with neither - nor .",
                               quote(name).text);
    if (is_service(block) && strcasecmp(name, "conductor") == 0)
        return must_format("a service cannot be named %s, which stands for the whole gateway",
                           name);
    return NULL;
}

static void name_block(struct draft *draft, struct block *block, const char *name,
                       char field[CONFIG_NAME_MAX + 1])
{
    char *fault = name ? check_name(block, name) : NULL;

    snprintf(field, CONFIG_NAME_MAX + 1, "%s", name && !fault ? name : "(unnamed)");
    if (!name || fault) {
        draft_fail(draft, fault);
        return;
    }
    const struct occurrence *earlier =
        seen_add(&draft->seen, (struct seen_key){SEEN_NAME, block->parent, name, strlen(name)},
                 (struct occurrence){draft->origin, block});

    if (earlier)
        draft_fail(draft,
                   must_format("the name is taken by %s at %s", block_title(earlier->owner).text,
                               origin_text(&earlier->origin).text));
}

struct block *draft_open_service(struct draft *draft, const char *name)
{
    struct block *block =
        add_block(draft, &draft->conductor, setting_find("Service", SCOPE_CONDUCTOR));

    draft_count(draft, &draft->services, CONFIG_SERVICES_MAX, "services");
    block->defaults = add_block(draft, block, NULL);
    settings_initialize(SCOPE_SERVICE, &block->as);
    settings_initialize(SCOPE_BACKEND, &block->defaults->as);
    name_block(draft, block, name, block->as.service.name);
    return block;
}

/* A sorter does not inherit the defaults that make sense only for directors. */
static void drop_unfit_defaults(struct backend_config *sorter)
{
    sorter->backup = sorter->spill = false;
    sorter->multimax_least = 0;
    if (!config_has_address(sorter)) {
        memset(&sorter->check, 0, sizeof(sorter->check));
        sorter->agent_port = 0;
    }
}

struct block *draft_open_backend(struct draft *draft, struct block *service,
                                 const struct setting *opener, const char *name,
                                 const char *address)
{
    struct block *block = add_block(draft, service, opener);
    struct backend_config *backend = &block->as.backend;

    draft_count(draft, &draft->backends, CONFIG_BACKENDS_MAX, "backends");
    service->has_backend = true;
    *backend = service->defaults->as.backend;
    backend->sources = NULL;
    backend->source_count = 0;
    name_block(draft, block, name, backend->name);
    char *fault = address ? parse_backend_address(address, backend) : NULL;

    if (opener->kind == SETTING_SORTER)
        drop_unfit_defaults(backend);
    block->incomplete |= fault || !name;
    draft_fail(draft, fault);
    return block;
}

const struct origin *block_given(const struct block *block, const char *key)
{
    for (size_t i = 0; i < block->key_count; i++)
        if (strcmp(block->keys[i].setting->key, key) == 0)
            return &block->keys[i].origin;
    return NULL;
}

/* Returns the earlier use, or NULL after recording this one. */
static const struct given_key *note_key(struct block *block, const struct setting *setting,
                                        struct origin origin)
{
    for (size_t i = 0; i < block->key_count; i++)
        if (block->keys[i].setting == setting)
            return &block->keys[i];
    APPEND(block->keys, block->key_count) = (struct given_key){setting, origin};
    return NULL;
}

void draft_apply(struct draft *draft, struct block *block, const struct setting *setting,
                 const char *word)
{
    setting = setting_variant(setting, word);

    const struct given_key *earlier = note_key(block, setting, draft->origin);
    char *fault;

    if (setting->kind != SETTING_VALUE) {
        fault = lists_add(draft, block, setting, word);
    } else if (earlier && setting->type->extend) {
        fault = setting_extend(setting, &block->as, word);
    } else if (earlier) {
        fault = must_format("%s%s%s is given twice for %s, first at %s", setting->key,
                            setting->variant ? " " : "", setting->variant ?: "",
                            block_title(block).text, origin_text(&earlier->origin).text);
    } else {
        fault = setting_store(setting, &block->as, word);
    }
    draft_fail(draft, fault);
}

/* Keeps those of the backend's own sources, or else of the defaults, that are of its family. */
static void select_sources(struct block *block)
{
    struct backend_config *backend = &block->as.backend;
    AUTO_FREE struct address *own = backend->sources;
    struct backend_config listed = own ? *backend : block->parent->defaults->as.backend;

    backend->sources = NULL;
    backend->source_count = 0;
    for (size_t i = 0; backend->endpoint.port && i < listed.source_count; i++)
        if (backend->host ||
            address_is_ipv4(&listed.sources[i]) == address_is_ipv4(&backend->endpoint.address))
            APPEND(backend->sources, backend->source_count) = listed.sources[i];
}

static void assemble_backend(struct block *block)
{
    struct service_config *service = &block->parent->as.service;

    select_sources(block);
    if (block->opener->kind == SETTING_SORTER)
        APPEND(service->sorters, service->sorter_count) = block->as.backend;
    else
        APPEND(service->directors, service->director_count) = block->as.backend;
}

/* The result owns every array; the blocks keep copies of the pointers for validation. */
static struct config *assemble(struct draft *draft)
{
    struct config *config = must_calloc(1, sizeof(*config));

    *config = draft->conductor.as.conductor;
    for (struct block *block = draft->conductor.next; block; block = block->next)
        if (block->opener && !is_service(block))
            assemble_backend(block);
    for (struct block *block = draft->conductor.next; block; block = block->next)
        if (is_service(block)) {
            block->as.service.defaults = block->defaults->as.backend;
            APPEND(config->services, config->service_count) = block->as.service;
        }
    config_index_listens(config);
    targets_add_all(config);
    return config;
}

static void release(struct draft *draft)
{
    for (struct block *block = draft->conductor.next, *next; block; block = next) {
        next = block->next;
        free(block->keys);
        free(block);
    }
    free(draft->conductor.keys);
    seen_free(&draft->seen);
}

struct config *draft_finish(struct draft *draft, const char *prefix, FILE *messages)
{
    struct config *config = assemble(draft);

    if (!draft->report.stopped)
        validate_draft(draft, config);
    if (!draft->report.errors)
        advise_draft(draft, config);
    report_flush(&draft->report, prefix, messages);
    release(draft);
    if (!draft->report.errors)
        return config;
    config_free(config);
    return NULL;
}
