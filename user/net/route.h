/* Asking the kernel how it would reach an address. */
#pragma once

#include "net/netlink.h"

struct kernel_route {
    struct address gateway; /* :: when there is none */
    struct address source;  /* the kernel's choice */
    uint32_t ifindex;
    uint32_t mtu; /* 0: the device's */
    bool local;
    bool learnt; /* from ICMP, and to be forgotten again */
    bool plain;  /* local or unicast, with no encapsulation */
};

/* `source` may be NULL. */
int route_get(struct mnl_socket *socket, const struct address *destination,
              const struct address *source, struct kernel_route *route);

/* What routing rules select by, of the things that route_get() does not tell them. */
struct route_rules {
    bool need_packet; /* a firewall mark or a port */
    bool need_protocol;
};

struct route_rules route_rules_read(struct mnl_socket *socket);

/* Whether ARP or neighbour discovery is looking for the address, or has given up. */
bool neighbour_is_unresolved(struct mnl_socket *socket, uint32_t ifindex,
                             const struct address *address);
