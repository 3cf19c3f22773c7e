#include "core/path.h"

#include "base/memory.h"
#include "datapath/inject_udp.h"
#include "net/route.h"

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

static void add_source(struct backend *backend, const struct address *address)
{
    struct conductor *conductor = backend->service->conductor;
    const struct endpoint *endpoint = &backend->config.endpoint;
    struct path *path = &backend->path;
    struct source source = {.address = *address, .route.relay_reason = RELAY_REASON_NO_EBPF};

    if (conductor->ebpf)
        source.route = topology_route(&conductor->topology, address, &endpoint->address);
    if (source.route.relay_reason == NO_RELAY_REASON)
        source.pool = port_pool_for(&conductor->pools, &conductor->ports, address, endpoint);
    if (path->source_count == 0 || source.pool)
        path->relay_reason = source.route.relay_reason;
    path->sources = must_resize(path->sources, path->source_count + 1, sizeof(source));
    path->sources[path->source_count++] = source;
}

static void choose_source(struct backend *backend, const struct kernel_route *route)
{
    struct conductor *conductor = backend->service->conductor;
    const struct address *destination = &backend->config.endpoint.address;
    struct address source = route->source;

    if (!route->local)
        source = host_addresses_steady_source(
            topology_addresses(&conductor->topology), &route->source,
            address_is_any(&route->gateway) ? destination : &route->gateway, is_listened_on,
            conductor->config);
    backend->path.binds = !address_equal(&source, &route->source);
    if (!address_is_any(&source))
        add_source(backend, &source);
}

static void resolve(struct backend *backend)
{
    struct conductor *conductor = backend->service->conductor;
    struct topology *topology = &conductor->topology;
    const struct backend_config *config = &backend->config;
    struct path *path = &backend->path;
    struct kernel_route route;

    path->epoch = topology->epoch;
    path->source_count = 0;
    path->relay_reason = conductor->ebpf ? RELAY_REASON_ROUTE : RELAY_REASON_NO_EBPF;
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

const struct path *path_of(struct backend *backend)
{
    if (backend->path.epoch != backend->service->conductor->topology.epoch)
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
    if (path->relay_reason == NO_RELAY_REASON &&
        backend->service->conductor->loop.now < path->blocked_until)
        return RELAY_REASON_BLOCKED;
    return path->relay_reason == NO_RELAY_REASON && nat->translated ? RELAY_REASON_NAT
                                                                    : path->relay_reason;
}

static bool translates_udp(struct conntrack *conntrack, const struct address *source,
                           const struct endpoint *backend)
{
    __be16 port = htons(IPPORT_RESERVED + arc4random_uniform(PORT_COUNT - IPPORT_RESERVED));
    struct tuple back = {backend->address, *source, backend->port, port, IPPROTO_UDP};

    inject_dud_through_output(&back);
    return conntrack_undo_nat(conntrack, &back);
}

/* Finds out, if that is due, whether a NAT rule applies. */
static void check_nat(struct backend *backend, bool udp)
{
    struct conductor *conductor = backend->service->conductor;
    struct path *path = &backend->path;
    struct nat_check *check = &path->nat_checks[udp ? POOL_UDP : POOL_TCP];

    if (path_of(backend)->relay_reason != NO_RELAY_REASON ||
        (check->firewall_epoch == conductor->topology.firewall_epoch &&
         conductor->loop.now < check->due))
        return;
    check->translated = false;
    if (!conntrack_is_active(&conductor->conntrack, conductor->loop.now))
        return;
    check->firewall_epoch = conductor->topology.firewall_epoch;
    check->due = conductor->loop.now + NAT_RECHECK_MS;
    for (size_t i = 0; i < path->source_count && !check->translated; i++)
        check->translated = (udp ? translates_udp : conntrack_translates)(
            &conductor->conntrack, &path->sources[i].address, &backend->config.endpoint);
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

struct port_pool *path_next_pool(struct backend *backend, bool udp)
{
    struct conductor *conductor = backend->service->conductor;
    const struct endpoint *endpoint = &backend->config.endpoint;
    const struct source *source = next_source(backend);

    if (!source || !source->pool || !udp)
        return source ? source->pool : NULL;
    return port_pool_for(&conductor->pools, &conductor->ports, &source->address,
                         &(struct endpoint){endpoint->address, endpoint->port, true});
}

bool path_destination(struct backend *backend, struct destination *destination)
{
    const struct source *source = next_source(backend);

    *destination = (struct destination){backend->config.endpoint, backend->config.socket_path,
                                        backend->path.binds && source ? &source->address : NULL};
    return source || !backend->path.binds;
}

bool path_is_short_of_resources(struct backend *backend, int error)
{
    /* A host with no address of the backend's family has no way to it, and will not soon have. */
    bool no_way =
        error == -EADDRNOTAVAIL && !path_of(backend)->source_count && !backend->config.source_count;

    return error_is_local_shortage(error) && !no_way;
}
