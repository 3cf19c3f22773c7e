#include "net/regions.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "base/memory.h"

#define ADDRESS_BITS 128

struct reading {
    struct regions *regions;
    bool spreads; /* a route chooses among next hops by the address */
};

static unsigned __int128 number_of(const struct address *address)
{
    unsigned __int128 number = 0;

    for (size_t i = 0; i < ARRAY_SIZE(address->word); i++)
        number = number << 32 | ntohl(address->word[i]);
    return number;
}

static void add_edges(struct regions *regions, struct prefix prefix)
{
    unsigned __int128 start = number_of(&prefix.address);

    regions->too_many |= regions->count == REGION_EDGES_MAX;
    if (regions->too_many)
        return;
    regions->edges[regions->count++] = start;
    regions->edges[regions->count++] =
        prefix.length ? start + ((unsigned __int128)1 << (ADDRESS_BITS - prefix.length)) : 0;
}

static_assert(+RTA_DST == +FRA_DST && sizeof(struct rtmsg) == sizeof(struct fib_rule_hdr),
              "a rule names its destination as a route does");

static int note_destination(const struct nlmsghdr *message, void *context)
{
    const struct rtmsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *destination = netlink_find(message, sizeof(*header), RTA_DST);
    struct reading *reading = context;

    if (destination && (header->rtm_family == AF_INET || header->rtm_family == AF_INET6))
        add_edges(
            reading->regions,
            prefix_make(address_from_bytes(header->rtm_family, mnl_attr_get_payload(destination)),
                        header->rtm_dst_len));
    reading->spreads |= message->nlmsg_type == RTM_NEWROUTE &&
                        (netlink_find(message, sizeof(*header), RTA_MULTIPATH) ||
                         netlink_find(message, sizeof(*header), RTA_NH_ID));
    return reading->regions->too_many ? MNL_CB_STOP : MNL_CB_OK;
}

/* On a socket of its own, so that the rest of a router's million routes can be left unread. */
static bool read_table(uint16_t type, struct reading *reading)
{
    struct mnl_socket *socket = netlink_open(NETLINK_ROUTE);
    struct netlink_request buffer;
    struct nlmsghdr *request = netlink_begin(&buffer, type, NLM_F_DUMP, sizeof(struct rtmsg));
    alignas(struct nlmsghdr) char reply[NETLINK_REPLY_SIZE];
    int progress = socket && mnl_socket_sendto(socket, request, request->nlmsg_len) > 0
                       ? MNL_CB_OK
                       : MNL_CB_ERROR;

    while (progress == MNL_CB_OK) {
        ssize_t size = mnl_socket_recvfrom(socket, reply, sizeof(reply));

        progress = size < 0 ? MNL_CB_ERROR
                            : mnl_cb_run(reply, (size_t)size, 0, 0, note_destination, reading);
    }
    netlink_close(socket);
    return progress == MNL_CB_STOP;
}

static int ascending(const void *a, const void *b)
{
    const unsigned __int128 *first = a;
    const unsigned __int128 *second = b;

    return (*first > *second) - (*first < *second);
}

void regions_load(struct regions *regions, const struct ipsec_policies *ipsec)
{
    struct reading reading = {.regions = regions};

    regions->count = 0;
    if (regions->too_many)
        return;
    regions->edges = must_resize(regions->edges, REGION_EDGES_MAX, sizeof(*regions->edges));
    add_edges(regions, prefix_make((struct address){{}}, 0));
    add_edges(regions, prefix_make(address_from_ipv4(0), 0));
    for (size_t i = 0; i < ipsec->count; i++)
        add_edges(regions, ipsec->at[i].destination);
    if (!read_table(RTM_GETROUTE, &reading) || !read_table(RTM_GETRULE, &reading) ||
        reading.spreads || regions->too_many)
        regions->count = 0;
    qsort(regions->edges, regions->count, sizeof(*regions->edges), ascending);
}

struct address regions_find(const struct regions *regions, const struct address *address)
{
    unsigned __int128 number = number_of(address);
    struct address start;
    size_t low = 0;

    if (!regions->count)
        return *address;
    for (size_t left = regions->count; left > 1; left -= left / 2)
        low += regions->edges[low + left / 2] <= number ? left / 2 : 0;
    for (size_t i = 0; i < ARRAY_SIZE(start.word); i++)
        start.word[i] = htonl((uint32_t)(regions->edges[low] >> (ADDRESS_BITS - 32 * (i + 1))));
    return start;
}
