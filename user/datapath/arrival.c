#include "datapath/arrival.h"

enum relay_reason arrival_relay_reason(struct topology *topology, struct conntrack *conntrack,
                                       uint64_t now, const struct tuple *client, uint32_t ifindex)
{
    const struct device *device = topology_device(topology, ifindex);
    struct route route = topology_route_to(topology, client);
    struct tuple sent = *client;

    if (route.relay_reason != NO_RELAY_REASON)
        return route.relay_reason;
    /* The answers would leave by another device, where such a rule may be there to prevent it. */
    if (topology->programs->hops[route.hop].ifindex != ifindex &&
        topology_rules(topology).need_packet)
        return RELAY_REASON_ROUTE;
    /* Answers to a local client still cross netfilter, which undoes its NAT. These would not. */
    if (device && device->link.is_bridge && conntrack_is_active(conntrack, now) &&
        conntrack_undo_nat(conntrack, &sent))
        return RELAY_REASON_INDIRECT;
    return NO_RELAY_REASON;
}

/*
 * NAT comes before tc on the loopback device and on a bridge. To conntrack, a copy of the
 * translated SYN would be another connection, so the original has to meet the same rule again.
 */
void arrival_repeat(struct topology *topology, struct conntrack *conntrack,
                    struct injector *injector, uint64_t now, const struct tuple *client,
                    const struct syn *syn)
{
    const struct device *device = topology_device(topology, syn->ifindex);
    bool local = device && device->link.kind == HOP_LOCAL;
    struct tuple sent = *client;
    bool translated = (local || (device && device->link.is_bridge)) &&
                      conntrack_is_active(conntrack, now) && conntrack_undo_nat(conntrack, &sent);

    if (translated && local)
        inject_syn_through_output(&sent, syn);
    else
        inject_syn(injector, INJECT_HAND_BACK, topology_arrival_hop(topology, syn->ifindex), &sent,
                   syn);
}
