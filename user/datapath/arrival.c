/* The calls of datapath.h that are about a client's first packet. */
#include "datapath/datapath.h"

static bool undo_nat(struct datapath *datapath, struct tuple *client)
{
    return conntrack_is_active(&datapath->conntrack, datapath->loop->now) &&
           conntrack_undo_nat(&datapath->conntrack, client);
}

enum relay_reason datapath_judge_arrival(struct datapath *datapath, const struct tuple *client,
                                         uint32_t ifindex)
{
    struct topology *topology = &datapath->topology;
    const struct device *device = topology_device(topology, ifindex);
    struct route route = topology_route_to(topology, client);
    struct tuple sent = *client;

    if (route.relay_reason != NO_RELAY_REASON)
        return route.relay_reason;
    /* The answers would leave by another device, and such a rule may be there to prevent that. */
    if (topology->programs->hops[route.hop].ifindex != ifindex &&
        topology_rules(topology).need_packet)
        return RELAY_REASON_ROUTE;
    /* Answers to a local client cross netfilter, which undoes its NAT. These would not. */
    if (device && device->link.is_bridge && undo_nat(datapath, &sent))
        return RELAY_REASON_INDIRECT;
    return NO_RELAY_REASON;
}

/*
 * NAT comes before tc on the loopback device and on a bridge. To conntrack, a copy of the
 * translated SYN would be another connection, so the original has to meet the same rule again.
 */
void datapath_repeat_syn(struct datapath *datapath, const struct tuple *client,
                         const struct syn *syn)
{
    const struct device *device = topology_device(&datapath->topology, syn->ifindex);
    bool local = device && device->link.kind == HOP_LOCAL;
    struct tuple sent = *client;
    bool translated = (local || (device && device->link.is_bridge)) && undo_nat(datapath, &sent);

    if (translated && local)
        inject_syn_through_output(&sent, syn);
    else
        inject_syn(&datapath->injector, INJECT_HAND_BACK,
                   topology_arrival_hop(&datapath->topology, syn->ifindex), &sent, syn);
}

void datapath_reset_syn(struct datapath *datapath, const struct tuple *client,
                        const struct syn *syn)
{
    datapath_untrack(datapath, client);
    inject_segment(
        &datapath->injector, topology_route_to(&datapath->topology, client).hop, client,
        (struct bare_segment){.ack = ntohl(syn->tcp.seq) + 1, .flags = FLAG_RST | FLAG_ACK});
}

/* A local client's packets go on crossing netfilter, and need their entry. */
void datapath_untrack(struct datapath *datapath, const struct tuple *client)
{
    if (conntrack_is_active(&datapath->conntrack, datapath->loop->now) &&
        !topology_route_to(&datapath->topology, client).local)
        conntrack_forget(&datapath->conntrack, client);
}
