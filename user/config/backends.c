/* Adding a backend to a finished configuration, and removing one. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/array.h"
#include "config/lexer.h"
#include "config/statement.h"
#include "config/targets.h"
#include "config/text.h"

#define ORIGIN "add"
#define ERROR_MARK ORIGIN ": error: "

static char *check_room(const struct config *config, const struct service_config *service,
                        const char *target, const char *name)
{
    if (service->guard_count)
        return must_format("service %s is a guard, so takes no backends", service->name);
    if (config_find(config, target, &(struct config_target){}))
        return must_format("service %s already has a backend %s", service->name, name);
    if (targets_count_backends(config) >= CONFIG_BACKENDS_MAX)
        return must_format("more than %d backends", CONFIG_BACKENDS_MAX);
    return NULL;
}

/* The parts of the service that affect a new backend: its listeners and its defaults. */
static struct block *open_placeholder(struct draft *draft, const struct service_config *service)
{
    struct block *block = draft_open_service(draft, service->name);

    block->incomplete = true;
    for (size_t i = 0; i < service->listen_count; i++)
        draft_apply(draft, block, setting_find("Listen", SCOPE_SERVICE),
                    config_listen_text(&service->listens[i]).text);
    block->defaults->as.backend = service->defaults;
    block->defaults->as.backend.sources = NULL;
    block->defaults->as.backend.source_count = 0;
    for (size_t i = 0; i < service->defaults.source_count; i++)
        draft_apply(draft, block->defaults, setting_find("Source", SCOPE_BACKEND),
                    address_text(&service->defaults.sources[i]).text);
    return block;
}

static void read_definition(struct draft *draft, struct block *service, bool sorter,
                            const char *name, const char *definition)
{
    const struct setting *opener = setting_find(sorter ? "Sorter" : "Director", SCOPE_SERVICE);
    /* The name is not lexed: a blank in it would shift the other words. */
    AUTO_FREE char *line = must_format("NAME %s", definition);
    AUTO_FREE char *own_name = must_format("%s", name);
    struct lexer lexer = {.next = line};
    struct nesting nesting = {};

    lexer_next(&lexer);
    char *fault = strpbrk(definition, "\r\n#")
                      ? must_format("a definition is one line, without a comment")
                      : lexer_drop_punctuation(&lexer);

    lexer.words[0] = own_name;
    nesting_open(&nesting, SCOPE_CONDUCTOR, &draft->conductor);
    nesting_open(&nesting, SCOPE_SERVICE, service);
    if (!fault)
        statement_apply(draft, &nesting, opener, lexer.words, lexer.word_count);
    draft_fail(draft, fault);
    free(lexer.words);
}

static char *build(const struct service_config *service, bool sorter, const char *name,
                   const char *definition, struct backend_config *backend)
{
    AUTO_FREE char *messages = NULL;
    FILE *out = must_open_text(&messages);
    struct draft draft;

    draft_init(&draft, ORIGIN);
    read_definition(&draft, open_placeholder(&draft, service), sorter, name, definition);
    struct config *built = draft_finish(&draft, "", out);

    fclose(out);
    if (!built) {
        const char *first = strstr(messages, ERROR_MARK) + strlen(ERROR_MARK);

        return must_format("%.*s", (int)strcspn(first, "\n"), first);
    }
    *backend = config_copy_backend(config_backend_at(built->services, 0));
    config_free(built);
    return NULL;
}

char *config_add_backend(struct config *config, const char *target, bool sorter,
                         const char *definition, struct config_target *added)
{
    const char *slash = strchrnul(target, '/');
    AUTO_FREE char *service_name = must_format("%.*s", (int)(slash - target), target);
    struct config_target found;
    char *fault = config_resolve(config, service_name, &found);

    if (fault)
        return fault;
    if (found.service < 0 || !slash[0] || !slash[1])
        return must_format("write the new backend as SERVICE/NAME");
    struct service_config *service = &config->services[found.service];
    struct backend_config backend;

    fault = check_room(config, service, target, slash + 1)
                ?: build(service, sorter, slash + 1, definition, &backend);
    if (fault)
        return fault;
    if (sorter)
        APPEND(service->sorters, service->sorter_count) = backend;
    else
        APPEND(service->directors, service->director_count) = backend;
    found.backend = (int)(service->director_count + (sorter ? service->sorter_count : 0)) - 1;
    targets_add(config, found);
    *added = found;
    return NULL;
}

static void remove_at(struct backend_config *backends, size_t *count, size_t index)
{
    config_free_backend(&backends[index]);
    --*count;
    memmove(&backends[index], &backends[index + 1], (*count - index) * sizeof(*backends));
}

char *config_remove_backend(struct config *config, const char *target,
                            struct config_target *removed)
{
    struct config_target found;
    char *fault = config_resolve(config, target, &found);

    if (fault)
        return fault;
    if (found.backend < 0)
        return must_format("only a backend can be removed; write SERVICE/BACKEND");
    struct service_config *service = &config->services[found.service];
    size_t index = (size_t)found.backend;
    bool sorter = index >= service->director_count;

    if (sorter ? service->sorter_count == 1 && config_has_sort_listen(service)
               : service->director_count == 1)
        return must_format("%s is the last %s of its service; add another first, or drain it",
                           target, sorter ? "sorter" : "director");
    if (sorter)
        remove_at(service->sorters, &service->sorter_count, index - service->director_count);
    else
        remove_at(service->directors, &service->director_count, index);
    targets_remove(config, target);
    *removed = found;
    return NULL;
}
