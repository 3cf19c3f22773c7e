/* From a pair of addresses to a hop in the forwarder's table. */
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <sys/param.h>

#include "datapath/topology.h"

static uint16_t hop_number(struct topology *topology, struct next_hop hop)
{
    struct next_hop *hops = topology->programs->hops;
    uint16_t number;

    for (number = 1; number < topology->hop_count; number++)
        if (memcmp(&hops[number], &hop, sizeof(hop)) == 0)
            return number;
    if (number < HOPS_MAX) {
        hops[topology->hop_count++] = hop;
        return number;
    }
    for (number = 1; number < HOPS_MAX; number++) {
        if (!topology_device(topology, hops[number].ifindex)) {
            hops[number] = hop;
            return number;
        }
    }
    return 0;
}

static struct route find_route(struct topology *topology, const struct address *from,
                               const struct address *to)
{
    struct route route = {.relay_reason = RELAY_REASON_ROUTE};
    struct kernel_route found;

    if (ipsec_covers(topology_ipsec(topology), from, to, IPPROTO_TCP))
        return (struct route){.relay_reason = RELAY_REASON_IPSEC};
    if (route_get(topology->routing, to, from, &found) || !found.plain)
        return route;

    const struct device *device =
        topology_device(topology, found.local ? LOOPBACK_IFINDEX : found.ifindex);

    if (!device || !device->attached || found.local != (device->link.kind == HOP_LOCAL))
        return route;

    uint32_t mtu = MIN(found.mtu ? MIN(found.mtu, device->link.mtu) : device->link.mtu, UINT16_MAX);
    size_t headers = sizeof(struct tcp_header) +
                     (address_is_ipv4(to) ? sizeof(struct iphdr) : sizeof(struct ip6_hdr));

    route.hop = hop_number(
        topology, (struct next_hop){device->link.kind, device->link.ifindex, found.gateway});
    route.mss = (uint16_t)(mtu - headers);
    route.local = found.local;
    route.learnt = found.learnt;
    route.relay_reason = route.hop ? NO_RELAY_REASON : RELAY_REASON_ROUTE;
    route.udp_relay_reason = topology_rules(topology).need_protocol && !route.local
                                 ? RELAY_REASON_ROUTE
                                 : NO_RELAY_REASON;
    if (ipsec_covers(topology_ipsec(topology), from, to, IPPROTO_UDP))
        route.udp_relay_reason = RELAY_REASON_IPSEC;
    return route;
}

static struct address route_class_of(struct topology *topology, const struct address *address)
{
    if (topology->route_classes_epoch != topology->epoch)
        route_classes_load(&topology->route_classes, topology_ipsec(topology));
    topology->route_classes_epoch = topology->epoch;
    return route_classes_find(&topology->route_classes, address);
}

struct route topology_route(struct topology *topology, const struct address *from,
                            const struct address *to)
{
    if (!topology->programs)
        return (struct route){.relay_reason = RELAY_REASON_NO_EBPF};
    if (address_is_link_local(from) || address_is_link_local(to))
        return (struct route){.relay_reason = RELAY_REASON_ROUTE};

    struct address route_class = route_class_of(topology, to);
    uint64_t mix = (uint64_t)(route_class.word[0] ^ route_class.word[1] ^ route_class.word[3])
                       << 32 |
                   (route_class.word[2] ^ from->word[3]);
    struct cached_route *cached =
        &topology->cache[((mix ^ mix >> 29) * 0x9e3779b97f4a7c15 >> 44) % ROUTE_CACHE_SIZE];

    if (cached->epoch == topology->epoch && address_equal(&cached->to, &route_class) &&
        address_equal(&cached->from, from))
        return cached->route;

    struct route route = find_route(topology, from, to);

    /* A forged source without a route, such as a multicast one, says nothing of its class. */
    if (!topology->route_classes.count || (!route.learnt && route.relay_reason == NO_RELAY_REASON))
        *cached = (struct cached_route){*from, route_class, topology->epoch, route};
    return route;
}

struct route topology_route_to(struct topology *topology, const struct tuple *to)
{
    struct route route = topology_route(topology, &to->local, &to->remote);

    return to->protocol == IPPROTO_UDP && route.relay_reason == NO_RELAY_REASON &&
                   route.udp_relay_reason != NO_RELAY_REASON
               ? (struct route){.relay_reason = route.udp_relay_reason}
               : route;
}

uint16_t topology_arrival_hop(struct topology *topology, uint32_t ifindex)
{
    const struct device *device = topology_device(topology, ifindex);

    return device && device->attached
               ? hop_number(topology,
                            (struct next_hop){.kind = device->link.kind, .ifindex = ifindex})
               : 0;
}
