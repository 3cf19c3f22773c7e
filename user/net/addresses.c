#include "net/addresses.h"

#include <errno.h>
#include <linux/rtnetlink.h>

#include "base/memory.h"

struct host_address host_address_parse(const struct nlmsghdr *message)
{
    const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *local = netlink_find(message, sizeof(*header), IFA_LOCAL);
    const struct nlattr *peer = netlink_find(message, sizeof(*header), IFA_ADDRESS);
    const struct nlattr *times = netlink_find(message, sizeof(*header), IFA_CACHEINFO);
    struct host_address parsed = {
        .address = netlink_address(local ?: peer),
        .subnet = prefix_make(netlink_address(peer), header->ifa_prefixlen),
        .ifindex = header->ifa_index,
        .usable = header->ifa_scope == RT_SCOPE_UNIVERSE &&
                  !(header->ifa_flags & (IFA_F_TENTATIVE | IFA_F_DEPRECATED | IFA_F_DADFAILED)),
    };

    if (times)
        parsed.created = ((const struct ifa_cacheinfo *)mnl_attr_get_payload(times))->cstamp;
    return parsed;
}

static int collect(const struct nlmsghdr *message, void *context)
{
    const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
    struct host_addresses *list = context;

    if (header->ifa_family == AF_INET || header->ifa_family == AF_INET6) {
        list->at = must_resize(list->at, list->count + 1, sizeof(*list->at));
        list->at[list->count++] = host_address_parse(message);
    }
    return MNL_CB_OK;
}

int host_addresses_load(struct mnl_socket *socket, struct host_addresses *list)
{
    struct netlink_request buffer;
    struct nlmsghdr *request =
        netlink_begin(&buffer, RTM_GETADDR, NLM_F_DUMP, sizeof(struct ifaddrmsg));
    int error;

    do {
        list->count = 0;
        error = netlink_ask(socket, request, collect, list);
    } while (error == -EINTR);
    return error;
}

const struct host_address *host_addresses_find(const struct host_addresses *list,
                                               const struct address *address)
{
    for (size_t i = 0; i < list->count; i++)
        if (address_equal(&list->at[i].address, address))
            return &list->at[i];
    return NULL;
}

struct address host_addresses_steady_source(const struct host_addresses *list,
                                            const struct address *kernels_choice,
                                            const struct address *next_hop,
                                            bool (*is_listened_on)(void *, const struct address *),
                                            void *context)
{
    const struct host_address *chosen = host_addresses_find(list, kernels_choice);
    const struct host_address *best = chosen;

    if (!chosen)
        return *kernels_choice;
    for (size_t i = 0; i < list->count; i++) {
        const struct host_address *other = &list->at[i];

        if (other == chosen || !other->usable || other->ifindex != chosen->ifindex ||
            address_family(&other->address) != address_family(kernels_choice) ||
            !(prefix_contains(&other->subnet, kernels_choice) ||
              prefix_contains(&other->subnet, next_hop)))
            continue;
        /* Age comes first: a wildcard listener names no address, and a named one may be fixed. */
        if (other->created < best->created ||
            (other->created == best->created && is_listened_on(context, &best->address) &&
             !is_listened_on(context, &other->address)))
            best = other;
    }
    return best->address;
}
