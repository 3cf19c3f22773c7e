/* The host's own addresses. */
#pragma once

#include "net/netlink.h"

struct host_address {
    struct address address;
    struct prefix subnet;
    uint32_t ifindex;
    uint32_t created;
    bool usable; /* as a source: global, and neither tentative nor deprecated */
};

struct host_addresses {
    struct host_address *at;
    size_t count;
};

struct host_address host_address_parse(const struct nlmsghdr *message);
/* Replaces the list. */
int host_addresses_load(struct mnl_socket *socket, struct host_addresses *list);
const struct host_address *host_addresses_find(const struct host_addresses *list,
                                               const struct address *address);

/*
 * Returns a source address that is unlikely to move to another host, in place of the kernel's
 * choice. Nothing marks a floating address, but it is usually its device's newer one, or is
 * listened on.
 */
struct address host_addresses_steady_source(const struct host_addresses *list,
                                            const struct address *kernels_choice,
                                            const struct address *next_hop,
                                            bool (*is_listened_on)(void *, const struct address *),
                                            void *context);
