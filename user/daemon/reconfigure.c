#include "daemon/reconfigure.h"

#include <jansson.h>

#include "base/memory.h"
#include "core/backend.h"
#include "core/backend_set.h"
#include "core/conductor.h"
#include "core/guarding.h"
#include "core/listeners.h"
#include "core/path.h"
#include "core/reserves.h"
#include "core/service.h"
#include "net/route.h"

static bool is_local(const struct address *address)
{
    struct mnl_socket *socket = netlink_open(NETLINK_ROUTE);
    struct kernel_route route;
    bool local = socket && route_get(socket, address, NULL, &route) == 0 && route.local;

    netlink_close(socket);
    return local;
}

static char *find_loop(const struct service_config *service)
{
    for (size_t i = 0; i < service->director_count + service->sorter_count; i++) {
        const struct backend_config *backend = config_backend_at(service, i);

        if (!backend->host && path_is_own(service, &backend->endpoint) &&
            is_local(&backend->endpoint.address))
            return must_format("%s/%s: %s is this service's own address", service->name,
                               backend->name, endpoint_text(&backend->endpoint).text);
    }
    return NULL;
}

char *reconfigure_prepare(struct conductor *conductor, const struct config *config,
                          const struct name_set *drained)
{
    size_t in_use = 0;

    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        in_use +=
            conductor->service_at[index] || conductor->service_states[index].places.count.open;
    if (in_use + config->service_count > SERVICES_MAX)
        return must_format("too many removed services still have connections");
    for (size_t i = 0; i < config->service_count; i++) {
        char *fault = find_loop(&config->services[i]);

        if (fault)
            return fault;
    }

    char *fault = guards_prepare(conductor->guards, config);

    fault = fault ? fault : listeners_prepare(conductor, config, drained);
    if (fault)
        guards_cancel(conductor->guards);
    return fault;
}

/* Each service is matched at most once. */
struct matching {
    struct service **services; /* as in the new configuration */
    bool taken[SERVICES_MAX];
};

static void match(struct matching *matching, size_t position, struct service *service)
{
    if (!service || matching->services[position] || matching->taken[service->index])
        return;
    matching->services[position] = service;
    matching->taken[service->index] = true;
}

static void match_by_name(const struct conductor *conductor, const struct config *config,
                          struct matching *matching)
{
    json_t *indexes = json_object();

    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        if (conductor->service_at[index])
            json_object_set_new_nocheck(indexes, conductor->service_at[index]->config->name,
                                        json_integer(index));
    for (size_t i = 0; i < config->service_count; i++) {
        const json_t *index = json_object_get(indexes, config->services[i].name);

        if (index)
            match(matching, i, conductor->service_at[json_integer_value(index)]);
    }
    json_decref(indexes);
}

/* A service under a new name must keep its counts, or its backends would get their limit twice. */
static void match_by_address(const struct conductor *conductor, const struct config *config,
                             struct matching *matching)
{
    for (size_t i = 0; i < config->service_count; i++) {
        for (size_t j = 0; j < config->services[i].listen_count; j++) {
            const struct listener *listener =
                listeners_find_like(conductor, &config->services[i].listens[j]);

            if (listener)
                match(matching, i, listener->service);
        }
        for (size_t j = 0; j < config->services[i].guard_count; j++) {
            uint32_t index = guards_find(conductor->guards, &config->services[i].guards[j]);

            if (index < NOT_GUARDED)
                match(matching, i, conductor->service_at[index]);
        }
    }
}

static void configure_service(struct service *service, const struct service_config *config,
                              const struct name_set *drained)
{
    bool draining = service->admin_state == ADMIN_DRAINING || name_set_has(drained, config->name);

    service->config = config;
    service->admin_state = draining ? ADMIN_DRAINING : ADMIN_ACTIVE;
    roster_configure(service, drained);
    service_publish(service);
}

/* Gives each service of the configuration its place, and retires the others. */
static void place_services(struct conductor *conductor, const struct config *config)
{
    struct matching matching = {must_calloc(config->service_count, sizeof(struct service *)), {}};

    match_by_name(conductor, config, &matching);
    match_by_address(conductor, config, &matching);
    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        if (conductor->service_at[index] && !matching.taken[index])
            service_retire(conductor->service_at[index]);
    for (size_t i = 0; i < config->service_count; i++)
        if (!matching.services[i])
            matching.services[i] = service_new(conductor, service_free_index(conductor),
                                               config->services[i].name, &config->services[i]);
    free(conductor->services);
    conductor->services = matching.services;
}

char *reconfigure_plan_access(struct conductor *conductor, const struct service_config *services,
                              size_t count, struct access_plan *plan)
{
    int error =
        access_plan_open(plan, conductor->ebpf ? &conductor->programs : NULL, services, count);

    return error ? must_format("cannot install Allow and Deny: %s", strerror(-error)) : NULL;
}

char *reconfigure_apply(struct conductor *conductor, struct config *config,
                        const struct name_set *drained, const struct access_plan *plan)
{
    place_services(conductor, config);
    conductor->config = config;
    conductor->draining = name_set_has(drained, "conductor");
    WRITE_ONCE(conductor->state->places.max_connection, config->max_connection);
    relays_spread_above(&conductor->relays, config->spread_above);
    for (size_t i = 0; i < config->service_count; i++) {
        struct service *service = conductor->services[i];

        configure_service(service, &config->services[i], drained);
        access_plan_apply(plan, i, service->state);
        conductor_breathe(conductor, service->backend_count * BACKEND_COST_US);
    }
    if (guarding_needs_devices(config))
        topology_wake(&conductor->topology);
    guarding_commit(conductor);
    reserves_publish(conductor);

    char *fault = listeners_commit(conductor);

    conductor->serving = true;
    return fault;
}

void reconfigure_drained(const struct conductor *conductor, struct name_set *drained)
{
    name_set_clear(drained);
    if (conductor->draining)
        name_set_put(drained, "conductor", true);
    for (size_t i = 0; i < conductor->config->service_count; i++) {
        const struct service *service = conductor->services[i];

        if (service->admin_state == ADMIN_DRAINING)
            name_set_put(drained, service->config->name, true);
        for (size_t j = 0; j < service->backend_count; j++)
            if (service->backends[j]->admin_state == ADMIN_DRAINING)
                name_set_put(drained, backend_name(service->backends[j]).text, true);
    }
}
