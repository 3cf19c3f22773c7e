/* Asking the kernel about a host on one of its links. */
#pragma once

#include "net/netlink.h"

/* Whether ARP or neighbour discovery is looking for the address, or has given up. */
bool neighbour_is_unresolved(struct mnl_socket *socket, uint32_t ifindex,
                             const struct address *address);
