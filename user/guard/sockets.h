/* The host's TCP sockets, as sock_diag shows them. */
#pragma once

#include "guard/guards.h"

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

/* Lists the listeners, or else the connections, in the range of guarded ports. Logs a failure. */
bool sockets_list(struct guards *guards, bool listeners, struct host_sockets *sockets);
const struct host_socket *sockets_find(const struct host_sockets *sockets, uint64_t cookie);
void sockets_free(struct host_sockets *sockets);

#define AUTO_SOCKETS __attribute__((cleanup(sockets_free)))
