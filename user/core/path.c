#include "core/path.h"

#include "core/backend.h"
#include "core/service.h"
#include "datapath/datapath.h"

/* nftables announces its changes, and legacy iptables does not. */
#define NAT_RECHECK_MS 30000

static bool is_listened_on(void *context, const struct address *address)
{
    return config_listens_on(context, address);
}

bool path_is_own(const struct service_config *service, const struct endpoint *local)
{
    for (size_t i = 0; i < service->listen_count; i++) {
        const struct listen_config *listen = &service->listens[i];
        const struct address *address = &listen->endpoint.address;

        if (listen->endpoint.port == local->port &&
            (listen->both_families || address_equal(address, &local->address) ||
             (address_is_any(address) &&
              address_family(address) == address_family(&local->address))))
            return true;
    }
    return false;
}

static struct port_pool *pool_of(struct backend *backend, struct source *source,
                                 enum pool_kind kind)
{
    const struct endpoint *to = &backend->config.endpoint;
    struct tuple back = {to->address, source->address, to->port, 0,
                         kind == POOL_UDP ? IPPROTO_UDP : IPPROTO_TCP};

    if (!source->pools[kind] && source->route.relay_reason == NO_RELAY_REASON)
        source->pools[kind] = port_pool_get(&backend->service->datapath->pools, back);
    return source->pools[kind];
}

static void add_source(struct backend *backend, const struct address *address)
{
    struct path *path = &backend->path;
    struct route route = topology_route(&backend->service->datapath->topology, address,
                                        &backend->config.endpoint.address);

    if (path->source_count == 0 || route.relay_reason == NO_RELAY_REASON)
        path->relay_reason = route.relay_reason;
    path->sources = must_resize(path->sources, path->source_count + 1, sizeof(*path->sources));
    path->sources[path->source_count++] = (struct source){.address = *address, .route = route};
}

void path_free(struct path *path)
{
    for (size_t i = 0; i < path->source_count; i++)
        for (int kind = 0; kind < POOL_KINDS; kind++)
            port_pool_put(path->sources[i].pools[kind]);
    free(path->sources);
    path->sources = NULL;
    path->source_count = 0;
}

static void choose_source(struct backend *backend, const struct kernel_route *route)
{
    const struct address *destination = &backend->config.endpoint.address;
    struct address source = route->source;

    if (!route->local)
        source = host_addresses_steady_source(
            topology_addresses(&backend->service->datapath->topology), &route->source,
            address_is_any(&route->gateway) ? destination : &route->gateway, is_listened_on,
            backend->service->all->config);
    backend->path.binds = !address_equal(&source, &route->source);
    if (!address_is_any(&source))
        add_source(backend, &source);
}

static void find_sources(struct backend *backend)
{
    struct topology *topology = &backend->service->datapath->topology;
    const struct backend_config *config = &backend->config;
    struct path *path = &backend->path;
    struct kernel_route route;

    path->epoch = topology->epoch;
    path->relay_reason = RELAY_REASON_ROUTE;
    path->binds = config->source_count > 0 && !config->socket_path;
    if (config->socket_path) {
        path->relay_reason = RELAY_REASON_UNIX_SOCKET;
        return;
    }

    bool routed = route_get(topology->routing, &config->endpoint.address, NULL, &route) == 0;

    path->loops = routed && route.local && path_is_own(backend->service->config, &config->endpoint);
    if (routed && !config->source_count)
        choose_source(backend, &route);
    for (size_t i = 0; i < config->source_count; i++)
        if (address_family(&config->sources[i]) == address_family(&config->endpoint.address) &&
            route_get(topology->routing, &config->sources[i], NULL, &route) == 0 && route.local)
            add_source(backend, &config->sources[i]);
}

/* A pool knows which of its ports the backend remembers, so it must outlast a change of routes. */
static void resolve(struct backend *backend)
{
    struct path *path = &backend->path;
    struct path old = *path;

    path->sources = NULL;
    path->source_count = 0;
    find_sources(backend);
    for (int kind = 0; kind < POOL_KINDS; kind++)
        for (size_t i = 0; path->uses[kind] && i < path->source_count; i++)
            pool_of(backend, &path->sources[i], kind);
    path_free(&old);
}

const struct path *path_of(struct backend *backend)
{
    if (backend->path.epoch != backend->service->datapath->topology.epoch)
        resolve(backend);
    return &backend->path;
}

enum relay_reason path_relay_reason(struct backend *backend)
{
    const struct path *path = path_of(backend);
    /* A backend that has had only UDP is judged by that. */
    const struct nat_check *nat =
        &path->nat_checks[path->nat_checks[POOL_TCP].due ? POOL_TCP : POOL_UDP];

    if (backend->config.send_proxy != PROXY_NONE)
        return RELAY_REASON_PROXY;
    if (path->relay_reason == NO_RELAY_REASON && backend->service->loop->now < path->blocked_until)
        return RELAY_REASON_BLOCKED;
    return path->relay_reason == NO_RELAY_REASON && nat->translated ? RELAY_REASON_NAT
                                                                    : path->relay_reason;
}

static bool translates_udp(struct conntrack *conntrack, const struct address *source,
                           const struct endpoint *backend)
{
    __be16 port = htons(IPPORT_RESERVED + arc4random_uniform(PORT_COUNT - IPPORT_RESERVED));
    struct tuple back = {backend->address, *source, backend->port, port, IPPROTO_UDP};

    inject_nat_test(&back);
    return conntrack_undo_nat(conntrack, &back);
}

/* Finds out, if that is due, whether a NAT rule applies. */
static void check_nat(struct backend *backend, bool udp)
{
    struct datapath *datapath = backend->service->datapath;
    uint64_t now = backend->service->loop->now;
    struct path *path = &backend->path;
    struct nat_check *check = &path->nat_checks[udp ? POOL_UDP : POOL_TCP];

    if (path_of(backend)->relay_reason != NO_RELAY_REASON ||
        (check->firewall_epoch == datapath->topology.firewall_epoch && now < check->due))
        return;
    check->translated = false;
    if (!conntrack_is_active(&datapath->conntrack, now))
        return;
    check->firewall_epoch = datapath->topology.firewall_epoch;
    check->due = now + NAT_RECHECK_MS;
    for (size_t i = 0; i < path->source_count && !check->translated; i++)
        check->translated = (udp ? translates_udp : conntrack_translates)(
            &datapath->conntrack, &path->sources[i].address, &backend->config.endpoint);
}

enum relay_reason path_relay_reason_for(struct backend *backend, const struct tuple *client)
{
    bool udp = client->protocol == IPPROTO_UDP;

    if (!backend->config.socket_path &&
        address_family(&backend->config.endpoint.address) != address_family(&client->remote))
        return RELAY_REASON_FAMILY;
    check_nat(backend, udp);
    if (!udp)
        return path_relay_reason(backend);
    return backend->path.nat_checks[POOL_UDP].translated ? RELAY_REASON_NAT
                                                         : backend->path.relay_reason;
}

static struct source *next_source(struct backend *backend)
{
    struct path *path = &backend->path;

    return path_of(backend)->source_count ? &path->sources[path->turn++ % path->source_count]
                                          : NULL;
}

struct port_pool *path_next_pool(struct backend *backend, enum pool_kind kind)
{
    struct source *source = next_source(backend);

    backend->path.uses[kind] = true;
    return source ? pool_of(backend, source, kind) : NULL;
}

bool path_destination(struct backend *backend, struct destination *destination)
{
    const struct source *source = next_source(backend);

    *destination = (struct destination){backend->config.endpoint, backend->config.socket_path,
                                        backend->path.binds && source ? &source->address : NULL};
    return source || !backend->path.binds;
}

bool path_lacks_route(struct backend *backend)
{
    return !path_of(backend)->source_count && !backend->config.source_count;
}
