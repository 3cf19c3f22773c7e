#include "net/route_classes.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "base/memory.h"

#define ADDRESS_BITS 128

struct reading {
    struct route_classes *classes;
    bool multipath; /* a route chooses among next hops by the address */
};

static unsigned __int128 number_of(const struct address *address)
{
    unsigned __int128 number = 0;

    for (size_t i = 0; i < ARRAY_SIZE(address->word); i++)
        number = number << 32 | ntohl(address->word[i]);
    return number;
}

static void add_edges(struct route_classes *classes, struct prefix prefix)
{
    unsigned __int128 start = number_of(&prefix.address);

    classes->too_many |= classes->count == ROUTE_CLASS_EDGES_MAX;
    if (classes->too_many)
        return;
    classes->edges[classes->count++] = start;
    classes->edges[classes->count++] =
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
            reading->classes,
            prefix_make(address_from_bytes(header->rtm_family, mnl_attr_get_payload(destination)),
                        header->rtm_dst_len));
    reading->multipath |= message->nlmsg_type == RTM_NEWROUTE &&
                          (netlink_find(message, sizeof(*header), RTA_MULTIPATH) ||
                           netlink_find(message, sizeof(*header), RTA_NH_ID));
    return reading->classes->too_many ? MNL_CB_STOP : MNL_CB_OK;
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

void route_classes_load(struct route_classes *classes, const struct ipsec_policies *ipsec)
{
    struct reading reading = {.classes = classes};

    classes->count = 0;
    if (classes->too_many)
        return;
    classes->edges = must_resize(classes->edges, ROUTE_CLASS_EDGES_MAX, sizeof(*classes->edges));
    add_edges(classes, prefix_make((struct address){{}}, 0));
    add_edges(classes, prefix_make(address_from_ipv4(0), 0));
    for (size_t i = 0; i < ipsec->count; i++)
        add_edges(classes, ipsec->at[i].destination);
    if (!read_table(RTM_GETROUTE, &reading) || !read_table(RTM_GETRULE, &reading) ||
        reading.multipath || classes->too_many)
        classes->count = 0;
    qsort(classes->edges, classes->count, sizeof(*classes->edges), ascending);
}

struct address route_classes_find(const struct route_classes *classes,
                                  const struct address *address)
{
    unsigned __int128 number = number_of(address);
    struct address start;
    size_t low = 0;

    if (!classes->count)
        return *address;
    for (size_t left = classes->count; left > 1; left -= left / 2)
        low += classes->edges[low + left / 2] <= number ? left / 2 : 0;
    for (size_t i = 0; i < ARRAY_SIZE(start.word); i++)
        start.word[i] = htonl((uint32_t)(classes->edges[low] >> (ADDRESS_BITS - 32 * (i + 1))));
    return start;
}
