#include "config/targets.h"

#include <strings.h>
#include <uthash.h>

#include "base/memory.h"
#include "config/text.h"

struct target_entry {
    UT_hash_handle hh;
    int service;
    int index; /* -1 for the service. Sorters count from 0, so a new director moves none. */
    bool sorter;
    char name[];
};

void targets_add_all(struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++) {
        const struct service_config *service = &config->services[i];

        for (int j = -1; j < (int)(service->director_count + service->sorter_count); j++)
            targets_add(config, (struct config_target){(int)i, j});
    }
}

void targets_add(struct config *config, struct config_target target)
{
    const struct service_config *service = &config->services[target.service];
    AUTO_FREE char *name =
        target.backend < 0 ? must_format("%s", service->name)
                           : must_format("%s/%s", service->name,
                                         config_backend_at(service, (size_t)target.backend)->name);
    size_t length = strlen(name);
    struct target_entry *entry = must_calloc(1, sizeof(*entry) + length + 1);

    entry->service = target.service;
    entry->sorter = target.backend >= (int)service->director_count;
    entry->index = target.backend - (entry->sorter ? (int)service->director_count : 0);
    memcpy(entry->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, config->targets, entry->name, length, entry);
}

static struct target_entry *find(const struct config *config, const char *name)
{
    struct target_entry *entry;

    HASH_FIND_STR(config->targets, name, entry);
    return entry;
}

void targets_remove(struct config *config, const char *name)
{
    struct target_entry *removed = find(config, name);

    /* The table keeps the order of adding, which within an array is the array's order. */
    for (struct target_entry *entry = removed->hh.next; entry; entry = entry->hh.next)
        if (entry->service == removed->service && entry->sorter == removed->sorter)
            entry->index--;
    HASH_DEL(config->targets, removed);
    free(removed);
}

size_t targets_count_backends(const struct config *config)
{
    return HASH_COUNT(config->targets) - config->service_count;
}

void targets_free(struct config *config)
{
    struct target_entry *entry = config->targets;

    HASH_CLEAR(hh, config->targets);
    for (struct target_entry *next; entry; entry = next) {
        next = entry->hh.next;
        free(entry);
    }
}

bool config_find(const struct config *config, const char *target, struct config_target *found)
{
    const struct target_entry *entry = find(config, target);

    *found = (struct config_target){-1, -1};
    if (!entry)
        return strcasecmp(target, "conductor") == 0;
    *found = (struct config_target){entry->service, entry->index};
    if (entry->sorter)
        found->backend += (int)config->services[entry->service].director_count;
    return true;
}

char *config_resolve(const struct config *config, const char *target, struct config_target *found)
{
    if (config_find(config, target, found))
        return NULL;

    AUTO_FREE char *service_name = must_format("%s", target);
    char *backend_name = service_name;
    struct config_target parent;

    strsep(&backend_name, "/");
    if (!config_find(config, service_name, &parent)) {
        struct spelling spelling = {.word = service_name};

        spelling_offer(&spelling, "conductor");
        for (size_t i = 0; i < config->service_count; i++)
            spelling_offer(&spelling, config->services[i].name);
        return spelling_complain(&spelling, "there is no service");
    }
    if (parent.service < 0)
        return must_format("the conductor has no backends; write SERVICE/BACKEND");

    const struct service_config *service = &config->services[parent.service];
    struct spelling spelling = {.word = backend_name};

    for (size_t i = 0; i < service->director_count + service->sorter_count; i++)
        spelling_offer(&spelling, config_backend_at(service, i)->name);
    return spelling_complain(&spelling, "there is no backend");
}
