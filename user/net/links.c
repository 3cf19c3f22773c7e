#include "net/links.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

struct link_list {
    struct link *links;
    int count;
};

static bool has_driver(const struct nlmsghdr *message, const char *name)
{
    const struct nlattr *driver = netlink_find_nested(
        netlink_find(message, sizeof(struct ifinfomsg), IFLA_LINKINFO), IFLA_INFO_KIND);

    return driver && strcmp(mnl_attr_get_str(driver), name) == 0;
}

static enum hop_kind kind_of(const struct nlmsghdr *message)
{
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);

    /* A port's packets come by again on its bridge or bond. A VRF has routes of its own. */
    if (netlink_u32(netlink_find(message, sizeof(*header), IFLA_MASTER)) ||
        has_driver(message, "vrf") || has_driver(message, "xfrm"))
        return HOP_NONE;
    switch (header->ifi_type) {
    case ARPHRD_ETHER:
        return HOP_ETHERNET;
    case ARPHRD_LOOPBACK:
        return HOP_LOCAL;
    case ARPHRD_NONE:
        return HOP_RAW_IP;
    default:
        return HOP_NONE;
    }
}

bool link_parse(const struct nlmsghdr *message, struct link *link)
{
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *name = netlink_find(message, sizeof(*header), IFLA_IFNAME);
    uint32_t mtu = netlink_u32(netlink_find(message, sizeof(*header), IFLA_MTU));

    if (header->ifi_family != AF_UNSPEC || !name || !mtu)
        return false;
    *link = (struct link){.ifindex = header->ifi_index,
                          .mtu = mtu,
                          .kind = kind_of(message),
                          .is_bridge = has_driver(message, "bridge")};
    snprintf(link->name, sizeof(link->name), "%s", mnl_attr_get_str(name));
    /* A device's name may hold any byte, and ends up in logs. */
    for (char *letter = link->name; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    return true;
}

static int collect(const struct nlmsghdr *message, void *context)
{
    struct link_list *list = context;

    list->links = must_resize(list->links, list->count + 1, sizeof(*list->links));
    list->count += link_parse(message, &list->links[list->count]);
    return MNL_CB_OK;
}

int links_list(struct mnl_socket *socket, struct link **links)
{
    struct netlink_request buffer;
    struct link_list list = {NULL, 0};
    struct nlmsghdr *request =
        netlink_begin(&buffer, RTM_GETLINK, NLM_F_DUMP, sizeof(struct ifinfomsg));
    int error;

    mnl_attr_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
    do {
        list.count = 0;
        error = netlink_ask(socket, request, collect, &list);
    } while (error == -EINTR);
    *links = list.links;
    return error ?: list.count;
}
