#include "daemon/reconfigure.h"

#include "core/backend_set.h"
#include "core/guarding.h"
#include "net/route.h"

#define BACKEND_COST_US 2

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

static char *check(struct services *services, const struct config *config)
{
    char *fault = NULL;

    if (services->count + config->service_count > SERVICES_MAX)
        return must_format("too many removed services still have connections");
    for (size_t i = 0; !fault && i < config->service_count; i++)
        fault = find_loop(&config->services[i]);
    return fault ?: guards_prepare(services->guards, config);
}

bool reconfigure_prepare(struct conductor *conductor, struct reconfiguration *change,
                         struct budget *budget)
{
    struct listener_update *update = &change->listeners;

    if (change->stage == STAGE_CHECK) {
        update->fault = check(&conductor->services, change->config);
        change->stage = STAGE_BIND;
    }
    if (change->stage != STAGE_BIND)
        return true;
    if (!update->fault &&
        !listeners_bind(&conductor->listeners, change->config, change->drained, update, budget))
        return false;
    if (update->fault)
        guards_cancel(conductor->services.guards);
    change->stage = STAGE_SWITCH;
    return true;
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

static void match_by_name(const struct services *services, const struct config *config,
                          struct matching *matching)
{
    struct named {
        struct service *service;
        UT_hash_handle hh;
    };
    AUTO_FREE struct named *entries = must_calloc(services->count + 1, sizeof(*entries));
    struct named *by_name = NULL;
    struct named *entry = entries;

    for (struct service *each = services->list; each; each = each->next, entry++) {
        entry->service = each;
        HASH_ADD_KEYPTR(hh, by_name, each->config->name, strlen(each->config->name), entry);
    }
    for (size_t i = 0; i < config->service_count; i++) {
        HASH_FIND_STR(by_name, config->services[i].name, entry);
        match(matching, i, entry ? entry->service : NULL);
    }
    HASH_CLEAR(hh, by_name);
}

/* A service under a new name must keep its counts, or its backends would get their limit twice. */
static void match_by_address(const struct services *services, const struct config *config,
                             struct matching *matching)
{
    for (size_t i = 0; i < config->service_count; i++) {
        for (size_t j = 0; j < config->services[i].listen_count; j++) {
            const struct listener *listener =
                listeners_find_like(services->listeners, &config->services[i].listens[j]);

            if (listener)
                match(matching, i, listener->service);
        }
        for (size_t j = 0; j < config->services[i].guard_count; j++) {
            uint32_t index = guards_find(services->guards, &config->services[i].guards[j]);

            if (index < NOT_GUARDED)
                match(matching, i, services->by_index[index]);
        }
    }
}

static void configure_service(struct service *service, const struct service_config *config,
                              const struct name_set *drained)
{
    bool draining = service->admin_state == ADMIN_DRAINING || name_set_has(drained, config->name);

    service->config = config;
    service->admin_state = draining ? ADMIN_DRAINING : ADMIN_ACTIVE;
    backend_set_configure(service, drained);
    service_publish(service);
}

/* Finds or makes each service of the configuration, and retires the others. */
static void match_services(struct services *services, const struct config *config)
{
    struct matching matching = {must_calloc(config->service_count, sizeof(struct service *)), {}};

    match_by_name(services, config, &matching);
    match_by_address(services, config, &matching);
    for (struct service *each = services->list; each; each = each->next)
        if (!matching.taken[each->index])
            service_retire(each);
    for (size_t i = 0; i < config->service_count; i++)
        if (!matching.services[i])
            matching.services[i] = service_new(services, services_free_index(services),
                                               config->services[i].name, &config->services[i]);
    free(services->configured);
    services->configured = matching.services;
}

char *reconfigure_plan_access(struct conductor *conductor, const struct service_config *services,
                              size_t count, struct access_plan *plan)
{
    int error = access_plan_open(plan, &conductor->datapath.programs, services, count);

    return error ? must_format("cannot install Allow and Deny: %s", strerror(-error)) : NULL;
}

void reconfigure_conductor(struct conductor *conductor)
{
    const struct config *config = conductor->services.config;

    WRITE_ONCE(conductor->services.places->max_connection, config->max_connection);
    relays_spread_above(&conductor->relays, config->spread_above);
}

bool reconfigure_apply(struct conductor *conductor, struct reconfiguration *change,
                       struct budget *budget)
{
    struct services *services = &conductor->services;
    struct config *config = change->config;

    if (change->stage == STAGE_SWITCH) {
        match_services(services, config);
        services->config = config;
        services->draining = name_set_has(change->drained, "conductor");
        reconfigure_conductor(conductor);
        change->stage = STAGE_SERVICES;
    }
    for (; change->next_service < config->service_count; change->next_service++) {
        struct service *service = services->configured[change->next_service];

        if (budget->microseconds <= 0)
            return false;
        configure_service(service, &config->services[change->next_service], change->drained);
        access_plan_apply(change->access, change->next_service, service->state);
        budget->microseconds -= (int64_t)service->backend_count * BACKEND_COST_US;
    }
    if (change->stage == STAGE_SERVICES) {
        if (guarding_needs_devices(config))
            topology_attach(&conductor->datapath.topology);
        guarding_commit(services);
        services_publish_reserves(services);
        change->stage = STAGE_LISTEN;
    }
    if (!listeners_commit(&conductor->listeners, &change->listeners, budget))
        return false;
    services->serving = true;
    return true;
}

void reconfigure_drained(const struct services *services, struct name_set *drained)
{
    name_set_clear(drained);
    if (services->draining)
        name_set_put(drained, "conductor", true);
    for (size_t i = 0; i < services->config->service_count; i++) {
        const struct service *service = services->configured[i];

        if (service->admin_state == ADMIN_DRAINING)
            name_set_put(drained, service->config->name, true);
        for (size_t j = 0; j < service->backend_count; j++)
            if (service->backends[j]->admin_state == ADMIN_DRAINING)
                name_set_put(drained, backend_name(service->backends[j]).text, true);
    }
}
