/* The host's TCP sockets, as sock_diag shows them. */
#pragma once

#include "guard/guards.h"
#include "net/netlink.h"

struct host_socket {
    uint64_t cookie;
    uint64_t cgroup;
    struct tuple tuple;
    uint32_t bound_ifindex;
    bool ipv6_only;
    bool in_use; /* the server has it or can accept it, and has not closed it */
};

struct host_sockets {
    struct host_socket *at; /* by cookie */
    size_t count;
};

/* Lists the listeners, or else the connections, with a local port in the range. */
int sockets_list(struct mnl_socket *diag, bool listeners, struct port_range ports,
                 struct host_sockets *sockets);
const struct host_socket *sockets_find(const struct host_sockets *sockets, uint64_t cookie);
void sockets_free(struct host_sockets *sockets);

#define AUTO_SOCKETS __attribute__((cleanup(sockets_free)))
