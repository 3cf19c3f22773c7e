#include "net/netlink.h"

#include <errno.h>

struct mnl_socket *netlink_open(int bus)
{
    struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket && mnl_socket_bind(socket, 0, MNL_SOCKET_AUTOPID) < 0) {
        mnl_socket_close(socket);
        return NULL;
    }
    return socket;
}

void netlink_close(struct mnl_socket *socket)
{
    if (socket)
        mnl_socket_close(socket);
}

struct nlmsghdr *netlink_begin(void *buffer, uint16_t type, uint16_t flags, size_t header_size)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);

    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | flags;
    mnl_nlmsg_put_extra_header(message, header_size);
    return message;
}

void netlink_put_address(struct nlmsghdr *message, uint16_t type, const struct address *address)
{
    mnl_attr_put(message, type, address_size(address), address_bytes(address));
}

int netlink_ask(struct mnl_socket *socket, struct nlmsghdr *request, mnl_cb_t each, void *context)
{
    alignas(struct nlmsghdr) char reply[NETLINK_REPLY_SIZE];
    bool dump = (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
    int error = 0;

    if (mnl_socket_sendto(socket, request, request->nlmsg_len) < 0)
        return -errno;
    /* A dump is read to its end whatever happens, or its rest would answer the next request. */
    do {
        ssize_t size = mnl_socket_recvfrom(socket, reply, sizeof(reply));

        if (size < 0)
            return errno == EAGAIN && dump ? error : -errno;
        if (mnl_cb_run(reply, (size_t)size, 0, 0, each, context) < 0)
            error = -errno;
    } while (dump);
    return error;
}

static const struct nlattr *find_between(const void *start, const void *end, uint16_t type)
{
    for (const struct nlattr *attribute = start;
         mnl_attr_ok(attribute, (int)((const char *)end - (const char *)attribute));
         attribute = mnl_attr_next(attribute))
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    return NULL;
}

const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t header_size, uint16_t type)
{
    return find_between(mnl_nlmsg_get_payload_offset(message, header_size),
                        mnl_nlmsg_get_payload_tail(message), type);
}

const struct nlattr *netlink_find_nested(const struct nlattr *nest, uint16_t type)
{
    return nest ? find_between(mnl_attr_get_payload(nest), mnl_attr_next(nest), type) : NULL;
}

uint32_t netlink_u32(const struct nlattr *attribute_or_null)
{
    return attribute_or_null ? mnl_attr_get_u32(attribute_or_null) : 0;
}

struct address netlink_address(const struct nlattr *attribute_or_null)
{
    if (!attribute_or_null)
        return (struct address){{}};

    bool ipv4 = mnl_attr_get_payload_len(attribute_or_null) == sizeof(struct in_addr);

    return address_from_bytes(ipv4 ? AF_INET : AF_INET6, mnl_attr_get_payload(attribute_or_null));
}
