#include "net/neighbour.h"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

static int parse(const struct nlmsghdr *message, void *state)
{
    const struct ndmsg *header = mnl_nlmsg_get_payload(message);

    *(uint16_t *)state = header->ndm_state;
    return MNL_CB_OK;
}

bool neighbour_is_unresolved(struct mnl_socket *socket, uint32_t ifindex,
                             const struct address *address)
{
    struct netlink_request buffer;
    struct nlmsghdr *request = netlink_begin(&buffer, RTM_GETNEIGH, 0, sizeof(struct ndmsg));
    struct ndmsg *header = mnl_nlmsg_get_payload(request);
    uint16_t state = NUD_NONE;

    header->ndm_family = address_family(address);
    header->ndm_ifindex = (int)ifindex;
    netlink_put_address(request, NDA_DST, address);
    return netlink_ask(socket, request, parse, &state) == 0 &&
           state & (NUD_INCOMPLETE | NUD_FAILED);
}
