#include "datapath/topology.h"

#include <errno.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <linux/xfrm.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/socket.h"
#include "datapath/attach.h"
#include "net/route.h"

#define WATCH_BUFFER_SIZE (4 << 20)
#define READS_PER_TURN 256

static struct device *find_device(const struct topology *topology, uint32_t ifindex)
{
    struct device *device;

    HASH_FIND(hh, topology->devices, &ifindex, sizeof(ifindex), device);
    return device;
}

const struct device *topology_device(const struct topology *topology, uint32_t ifindex)
{
    return find_device(topology, ifindex);
}

static void attach(struct topology *topology, struct device *device)
{
    const struct link *link = &device->link;
    int error = forwarder_attach(topology->instance, link->ifindex,
                                 topology->programs->program.forward[link->kind]);

    device->attached = !error;
    if (error && error != -ENODEV)
        log_failure(error, "connections over %s go by relay: cannot attach to it", link->name);
}

static void update_device(struct topology *topology, const struct link *link)
{
    struct device *device = find_device(topology, link->ifindex);
    bool is_new = !device;

    if (is_new) {
        device = must_calloc(1, sizeof(*device));
        device->link = *link;
        HASH_ADD(hh, topology->devices, link.ifindex, sizeof(link->ifindex), device);
    }

    bool changed_kind = is_new || device->link.kind != link->kind;

    device->link = *link;
    if (changed_kind && link->kind != HOP_NONE) {
        attach(topology, device);
    } else if (changed_kind) {
        forwarder_detach(topology->instance, topology->routing, link->ifindex);
        device->attached = false;
    }
}

static int load_devices(struct topology *topology)
{
    AUTO_FREE struct link *links = NULL;
    int count = topology->attaching ? links_list(topology->routing, &links) : 0;

    if (count < 0)
        return count;
    HASH_RELEASE(topology->devices, free);
    for (int i = 0; i < count; i++)
        update_device(topology, &links[i]);
    return 0;
}

static void on_link(struct topology *topology, const struct nlmsghdr *message)
{
    struct link link;

    if (!topology->attaching || !link_parse(message, &link))
        return;
    if (message->nlmsg_type == RTM_NEWLINK) {
        update_device(topology, &link);
        return;
    }

    struct device *device = find_device(topology, link.ifindex);

    if (device)
        HASH_DEL(topology->devices, device);
    free(device);
}

/* Without the filter, the host would answer its flows' packets with resets. */
static void on_filter_removed(struct topology *topology, const struct nlmsghdr *message)
{
    const struct tcmsg *header = mnl_nlmsg_get_payload(message);
    struct device *device = find_device(topology, (uint32_t)header->tcm_ifindex);

    if (device && device->attached)
        attach(topology, device);
}

static void add_departed(struct topology *topology, struct host_address address)
{
    struct host_addresses *departed = &topology->departed;

    if (host_addresses_find(departed, &address.address))
        return;
    departed->at = must_resize(departed->at, departed->count + 1, sizeof(*departed->at));
    departed->at[departed->count++] = address;
}

static int on_routing_event(const struct nlmsghdr *message, void *context)
{
    struct topology *topology = context;
    uint16_t type = message->nlmsg_type;

    if (type == RTM_NEWLINK || type == RTM_DELLINK)
        on_link(topology, message);
    else if (type == RTM_DELQDISC || type == RTM_DELTFILTER)
        on_filter_removed(topology, message);
    else if (type == RTM_DELADDR)
        add_departed(topology, host_address_parse(message));
    topology->addresses_stale |= type == RTM_NEWADDR || type == RTM_DELADDR;
    topology->rules_stale |= type == RTM_NEWRULE || type == RTM_DELRULE;
    return MNL_CB_OK;
}

/* Events were lost, so anything may have happened. */
static void start_over(struct topology *topology)
{
    for (size_t i = 0; i < topology->addresses.count; i++)
        add_departed(topology, topology->addresses.at[i]);
    topology->addresses_stale = topology->rules_stale = true;
    load_devices(topology);
}

static void on_events(evutil_socket_t fd, short, void *context)
{
    const struct topology_watch *watch = context;
    struct topology *topology = watch->topology;
    alignas(struct nlmsghdr) char buffer[NETLINK_REPLY_SIZE];

    for (int reads = 0; reads < READS_PER_TURN; reads++) {
        ssize_t size = recv(fd, buffer, sizeof(buffer), 0);

        if (size < 0 && errno != ENOBUFS)
            break;
        if (watch->bus == NETLINK_ROUTE && size < 0)
            start_over(topology);
        else if (watch->bus == NETLINK_ROUTE)
            mnl_cb_run(buffer, (size_t)size, 0, 0, on_routing_event, topology);
    }
    if (watch->bus == NETLINK_NETFILTER) {
        topology->firewall_epoch++;
        /* The first stateful rule turns connection tracking on. */
        topology->conntrack->checked_at = 0;
        return;
    }
    topology->ipsec_stale |= watch->bus == NETLINK_XFRM;
    topology->epoch++;
    topology->changed(topology->context);
}

static int start_watch(struct topology *topology, struct topology_watch *watch,
                       struct event_base *base, int bus, const int *groups)
{
    *watch = (struct topology_watch){topology, netlink_open(bus), NULL, bus};
    if (!watch->socket)
        return -errno;

    int fd = mnl_socket_get_fd(watch->socket);

    socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, WATCH_BUFFER_SIZE);
    for (; *groups; groups++)
        if (socket_set(fd, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, *groups))
            return -errno;
    watch->event = event_new(base, fd, EV_READ | EV_PERSIST, on_events, watch);
    return watch->event && event_add(watch->event, NULL) == 0 ? 0 : -ENOMEM;
}

int topology_open(struct topology *topology, struct event_base *base)
{
    static const int routing[] = {RTNLGRP_LINK,        RTNLGRP_TC,
                                  RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR,
                                  RTNLGRP_IPV4_ROUTE,  RTNLGRP_IPV6_ROUTE,
                                  RTNLGRP_IPV4_RULE,   RTNLGRP_IPV6_RULE,
                                  RTNLGRP_NEXTHOP,     0};
    static const int policies[] = {XFRMNLGRP_POLICY, 0};
    static const int firewall[] = {NFNLGRP_NFTABLES, 0};

    topology->epoch = topology->firewall_epoch = 1;
    topology->addresses_stale = topology->ipsec_stale = topology->rules_stale = true;
    topology->routing = netlink_open(NETLINK_ROUTE);

    int error = topology->routing
                    ? start_watch(topology, &topology->watches[0], base, NETLINK_ROUTE, routing)
                    : -errno;

    if (error || !topology->programs)
        return error;
    topology->xfrm = netlink_open(NETLINK_XFRM);
    /* A kernel without the protocol has no policies either. */
    if (topology->xfrm)
        error = start_watch(topology, &topology->watches[1], base, NETLINK_XFRM, policies);
    else if (errno != EPROTONOSUPPORT)
        error = -errno;
    if (!error)
        error = start_watch(topology, &topology->watches[2], base, NETLINK_NETFILTER, firewall);
    /* Hops are filled from the start, and those of adopted flows must keep their numbers. */
    topology->hop_count = 1;
    while (topology->hop_count < HOPS_MAX &&
           topology->programs->hops[topology->hop_count].kind != HOP_NONE)
        topology->hop_count++;
    return error;
}

void topology_attach(struct topology *topology)
{
    if (topology->attaching || !topology->programs)
        return;
    topology->attaching = true;
    topology->epoch++;

    int error = load_devices(topology);

    if (error)
        log_failure(error, "every connection goes by relay: cannot list the devices");
}

void topology_close(struct topology *topology)
{
    for (size_t i = 0; i < TOPOLOGY_WATCHES; i++) {
        if (topology->watches[i].event)
            event_free(topology->watches[i].event);
        netlink_close(topology->watches[i].socket);
    }
    netlink_close(topology->routing);
    netlink_close(topology->xfrm);
    HASH_RELEASE(topology->devices, free);
    free(topology->addresses.at);
    free(topology->departed.at);
    free(topology->ipsec.at);
    free(topology->route_classes.edges);
}

const struct host_addresses *topology_addresses(struct topology *topology)
{
    if (topology->addresses_stale)
        topology->addresses_stale = host_addresses_load(topology->routing, &topology->addresses);
    return &topology->addresses;
}

const struct ipsec_policies *topology_ipsec(struct topology *topology)
{
    if (topology->ipsec_stale && topology->xfrm)
        topology->ipsec_stale = ipsec_load(topology->xfrm, &topology->ipsec);
    return &topology->ipsec;
}

struct route_rules topology_rules(struct topology *topology)
{
    if (topology->rules_stale)
        topology->rules = route_rules_read(topology->routing);
    topology->rules_stale = false;
    return topology->rules;
}

void topology_check_address(struct topology *topology, const struct address *address)
{
    struct kernel_route route;

    /* A local route, such as 127.0.0.0/8, makes addresses the host's that no device lists. */
    if (host_addresses_find(topology_addresses(topology), address) ||
        host_addresses_find(&topology->departed, address) ||
        (route_get(topology->routing, address, NULL, &route) == 0 && route.local))
        return;
    add_departed(topology, (struct host_address){.address = *address});
    topology->changed(topology->context);
}
