/*
 * The host's devices, addresses, routes and IPsec policies, kept current from netlink events. It
 * keeps the forwarder on every device that can have it, and turns routes into hops.
 */
#pragma once

#include <event2/event.h>
#include <uthash.h>

#include "datapath/programs.h"
#include "net/addresses.h"
#include "net/conntrack.h"
#include "net/ipsec.h"
#include "net/links.h"
#include "net/route.h"
#include "net/route_classes.h"

#define ROUTE_CACHE_SIZE 4096
#define TOPOLOGY_WATCHES 3

/* How packets from one of the host's addresses reach a peer. */
struct route {
    enum relay_reason relay_reason;     /* NO_RELAY_REASON if the forwarder can send them */
    enum relay_reason udp_relay_reason; /* what else holds for UDP */
    uint16_t hop;
    uint16_t mss;
    bool local;
    bool learnt; /* from ICMP, about this address alone */
};

struct cached_route {
    struct address from;
    struct address to; /* the start of its route class */
    uint32_t epoch;
    struct route route;
};

struct device {
    struct link link;
    bool attached;
    UT_hash_handle hh;
};

struct topology_watch {
    struct topology *topology;
    struct mnl_socket *socket;
    struct event *event;
    int bus;
};

struct topology {
    const struct instance *instance;
    struct programs *programs; /* NULL without eBPF: then there are no devices or hops */
    bool attaching;            /* devices get the forwarder, since topology_attach() */
    struct conntrack *conntrack;
    struct mnl_socket *routing;
    struct mnl_socket *xfrm;
    struct topology_watch watches[TOPOLOGY_WATCHES];

    struct device *devices;
    struct host_addresses addresses;
    struct host_addresses departed; /* removed since the owner last emptied this list */
    struct ipsec_policies ipsec;
    bool addresses_stale;
    bool ipsec_stale;
    bool rules_stale;
    struct route_rules rules;

    uint32_t epoch;          /* moves on whenever a route may have changed */
    uint32_t firewall_epoch; /* moves on when the nftables rules do */
    void (*changed)(void *context);

    void *context;

    struct route_classes route_classes;
    uint32_t route_classes_epoch;
    uint16_t hop_count;
    struct cached_route cache[ROUTE_CACHE_SIZE];
};

/* Fill in `instance`, `programs`, `conntrack`, `changed` and `context` first. */
int topology_open(struct topology *topology, struct event_base *base);
void topology_attach(struct topology *topology);
void topology_close(struct topology *topology);

const struct device *topology_device(const struct topology *topology, uint32_t ifindex);
const struct host_addresses *topology_addresses(struct topology *topology);
const struct ipsec_policies *topology_ipsec(struct topology *topology);
struct route_rules topology_rules(struct topology *topology);

/* For an address that was the host's before the daemon started: it is `departed` if it is gone. */
void topology_check_address(struct topology *topology, const struct address *address);

struct route topology_route(struct topology *topology, const struct address *from,
                            const struct address *to);
/* To the remote end, for the tuple's protocol. */
struct route topology_route_to(struct topology *topology, const struct tuple *to);
/* The hop that hands a packet back to the device that it arrived on, or 0. */
uint16_t topology_arrival_hop(struct topology *topology, uint32_t ifindex);
