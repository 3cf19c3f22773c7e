#include "core/backend_set.h"

#include "core/capacity.h"
#include "core/checks.h"

struct backend *backend_set_find(struct service *service, struct backend_key key)
{
    struct backend *backend;

    HASH_FIND(hh, service->backend_set, &key, sizeof(key), backend);
    if (backend)
        return backend;
    backend = must_calloc(1, sizeof(*backend));
    backend->key = key;
    backend->service = service;
    backend->admin_state = ADMIN_REMOVED;
    backend->config.endpoint = key.endpoint;
    backend->config.weight = 1;
    backend->advice = AGENT_SILENT;
    if (key.endpoint.port)
        snprintf(backend->config.name, sizeof(backend->config.name), "%s",
                 endpoint_text(&key.endpoint).text);
    else
        snprintf(backend->config.name, sizeof(backend->config.name), "removed-%x", key.tag);
    group_add(key.sorter ? &service->sched.sorters : &service->sched.directors, &backend->sched,
              hash_bytes(&key, sizeof(key)));
    HASH_ADD(hh, service->backend_set, key, sizeof(key), backend);
    service->all->has_removed = true;
    return backend;
}

/* Starts and stops what watches the backend, as its settings and admin state now call for. */
static void refresh(struct backend *backend)
{
    checks_configure(backend);
    capacity_publish(backend);
}

static void take_settings(struct backend *backend, const struct backend_config *config)
{
    config_free_backend(&backend->config);
    backend->config = config_copy_backend(config);
    if (backend->parent)
        backend->config.endpoint = backend->key.endpoint;
    backend->path.epoch = 0;
    refresh(backend);
}

/* Finds a backend that no other entry of the configuration has taken. */
static struct backend *match(struct service *service, struct backend_key key, const char *name)
{
    if (key.endpoint.port || key.tag) {
        struct backend *backend = backend_set_find(service, key);

        if (backend->admin_state == ADMIN_REMOVED)
            return backend;
    }
    key.tag = hash_name(name);
    while (backend_set_find(service, key)->admin_state != ADMIN_REMOVED)
        key.tag++;
    return backend_set_find(service, key);
}

static struct backend_key key_of(const struct backend_config *config, bool sorter)
{
    if (config->host)
        return (struct backend_key){.sorter = sorter,
                                    .tag = hash_name(config->host) ^ config->endpoint.port};
    if (config->socket_path)
        return (struct backend_key){.sorter = sorter, .tag = hash_name(config->socket_path)};
    if (!config->endpoint.port)
        return (struct backend_key){.sorter = sorter};
    return (struct backend_key){.endpoint = config->endpoint, .sorter = sorter};
}

static void match_addresses(struct backend *parent)
{
    struct service *service = parent->service;

    for (uint32_t i = 0; i < parent->answer.count; i++) {
        struct backend_key key = {
            {parent->answer.addresses[i], parent->config.endpoint.port, 0}, parent->key.sorter, 0};
        struct backend *backend = match(service, key, parent->config.name);

        backend->parent = parent;
        backend->admin_state = parent->admin_state;
        backend->position = service->active_count++;
        take_settings(backend, &parent->config);
    }
}

static struct backend *match_configured(struct service *service, size_t index,
                                        const struct name_set *drained)
{
    const struct backend_config *config = config_backend_at(service->config, index);
    struct backend *backend =
        match(service, key_of(config, index >= service->config->director_count), config->name);

    memcpy(backend->config.name, config->name, sizeof(config->name));
    /* By name too, so that a backend that moves to another address stays out of use. */
    backend->admin_state =
        backend->was_draining || (drained && name_set_has(drained, backend_name(backend).text))
            ? ADMIN_DRAINING
            : ADMIN_ACTIVE;
    backend->was_draining = false;
    backend->parent = NULL;
    backend->position = service->active_count++;
    take_settings(backend, config);
    match_addresses(backend);
    return backend;
}

void backend_set_configure(struct service *service, const struct name_set *drained)
{
    struct backend *backend;

    for (backend = service->backend_set; backend; backend = backend->hh.next) {
        backend->was_draining = backend->admin_state == ADMIN_DRAINING;
        backend->admin_state = ADMIN_REMOVED;
    }
    service->active_count = 0;
    service->backend_count = service->config->director_count + service->config->sorter_count;
    service->backends =
        must_resize(service->backends, service->backend_count, sizeof(struct backend *));
    for (size_t i = 0; i < service->backend_count; i++)
        service->backends[i] = match_configured(service, i, drained);
    for (backend = service->backend_set; backend; backend = backend->hh.next) {
        if (backend->admin_state != ADMIN_REMOVED)
            continue;
        if (backend->parent && backend->parent->admin_state == ADMIN_REMOVED)
            backend->parent = NULL;
        backend->was_draining = false;
        refresh(backend);
    }
    service->all->has_removed |= backend_set_reap(service, false);
}

void backend_set_add(struct service *service, size_t index)
{
    size_t after = service->backend_count++ - index;

    service->backends =
        must_resize(service->backends, service->backend_count, sizeof(struct backend *));
    memmove(&service->backends[index + 1], &service->backends[index],
            after * sizeof(struct backend *));
    service->backends[index] = match_configured(service, index, NULL);
}

void backend_set_update(struct service *service, size_t index)
{
    if (backend_is_host_name(service->backends[index]))
        backend_set_configure(service, NULL);
    else
        take_settings(service->backends[index], config_backend_at(service->config, index));
}

static void free_backend(struct backend *backend)
{
    struct service *service = backend->service;

    backend->admin_state = ADMIN_REMOVED;
    checks_configure(backend);
    capacity_retire(backend);
    HASH_DEL(service->backend_set, backend);
    config_free_backend(&backend->config);
    free(backend->answer.addresses);
    path_free(&backend->path);
    free(backend);
}

bool backend_set_reap(struct service *service, bool all)
{
    struct backend *backend;
    struct backend *next;
    size_t left = HASH_COUNT(service->backend_set);

    if (!all && left == service->active_count)
        return false;
    HASH_ITER(hh, service->backend_set, backend, next) {
        if (all || (backend->admin_state == ADMIN_REMOVED && !backend->sched.running)) {
            free_backend(backend);
            left--;
        }
    }
    return left > service->active_count;
}
