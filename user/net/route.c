#include "net/route.h"

#include <linux/fib_rules.h>
#include <linux/in_route.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

static int parse(const struct nlmsghdr *message, void *context)
{
    const struct rtmsg *header = mnl_nlmsg_get_payload(message);
    const size_t size = sizeof(*header);
    const struct nlattr *other_family = netlink_find(message, size, RTA_VIA);
    const struct nlattr *cache = netlink_find(message, size, RTA_CACHEINFO);
    const struct rta_cacheinfo *cached = cache ? mnl_attr_get_payload(cache) : NULL;
    struct kernel_route *route = context;

    *route = (struct kernel_route){
        .gateway = netlink_address(netlink_find(message, size, RTA_GATEWAY)),
        .source = netlink_address(netlink_find(message, size, RTA_PREFSRC)),
        .ifindex = netlink_u32(netlink_find(message, size, RTA_OIF)),
        .mtu = netlink_u32(netlink_find_nested(netlink_find(message, size, RTA_METRICS), RTAX_MTU)),
        .local = header->rtm_type == RTN_LOCAL,
        .learnt = header->rtm_family == AF_INET
                      ? header->rtm_flags & RTCF_REDIRECTED || (cached && cached->rta_expires)
                      : header->rtm_flags & RTM_F_CLONED,
        .plain = (header->rtm_type == RTN_LOCAL || header->rtm_type == RTN_UNICAST) &&
                 !netlink_find(message, size, RTA_ENCAP),
    };
    if (other_family) {
        const struct rtvia *via = mnl_attr_get_payload(other_family);

        route->gateway = address_from_bytes(via->rtvia_family, via->rtvia_addr);
    }
    return MNL_CB_OK;
}

int route_get(struct mnl_socket *socket, const struct address *destination,
              const struct address *source, struct kernel_route *route)
{
    struct netlink_request buffer;
    struct nlmsghdr *request = netlink_begin(&buffer, RTM_GETROUTE, 0, sizeof(struct rtmsg));
    struct rtmsg *header = mnl_nlmsg_get_payload(request);

    header->rtm_family = address_family(destination);
    header->rtm_dst_len = address_size(destination) * 8;
    netlink_put_address(request, RTA_DST, destination);
    mnl_attr_put_u8(request, RTA_IP_PROTO, IPPROTO_TCP);
    if (source) {
        header->rtm_src_len = header->rtm_dst_len;
        netlink_put_address(request, RTA_SRC, source);
    }
    return netlink_ask(socket, request, parse, route);
}

static int note_rule(const struct nlmsghdr *message, void *context)
{
    struct route_rules *rules = context;
    const size_t size = sizeof(struct fib_rule_hdr);

    if (netlink_find(message, size, FRA_FWMASK) || netlink_find(message, size, FRA_SPORT_RANGE) ||
        netlink_find(message, size, FRA_DPORT_RANGE))
        rules->need_packet = true;
    if (netlink_find(message, size, FRA_IP_PROTO))
        rules->need_protocol = true;
    return MNL_CB_OK;
}

struct route_rules route_rules_read(struct mnl_socket *socket)
{
    struct netlink_request buffer;
    struct nlmsghdr *request =
        netlink_begin(&buffer, RTM_GETRULE, NLM_F_DUMP, sizeof(struct fib_rule_hdr));
    struct route_rules rules = {};

    return netlink_ask(socket, request, note_rule, &rules) ? (struct route_rules){true, true}
                                                           : rules;
}

static int read_neighbour_state(const struct nlmsghdr *message, void *state)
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
    return netlink_ask(socket, request, read_neighbour_state, &state) == 0 &&
           state & (NUD_INCOMPLETE | NUD_FAILED);
}
