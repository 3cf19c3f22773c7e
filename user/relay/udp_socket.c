#include "relay/udp_socket.h"

#include <string.h>
#include <unistd.h>

#include "base/socket.h"
#include "relay/listener.h"

#define BUFFER_BYTES (4 << 20)

static int open_bound(const struct endpoint *endpoint, bool reuse_port)
{
    int family = address_family(&endpoint->address);
    int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || (family == AF_INET ? socket_set(fd, IPPROTO_IP, IP_PKTINFO, 1)
                                     : socket_set(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1) ||
                                           socket_set(fd, IPPROTO_IPV6, IPV6_RECVFRAGSIZE, 1)))
        return close_on_error(fd);
    return listener_bind_socket(fd, endpoint, reuse_port);
}

/* The gate needs SO_REUSEPORT, which hides a clash, so a first bind without it checks for one. */
int udp_bind(const struct endpoint *endpoint, bool beside)
{
    int fd = open_bound(endpoint, beside);

    if (fd >= 0 && !beside) {
        close(fd);
        fd = open_bound(endpoint, true);
    }
    if (fd >= 0 && socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES))
        socket_set(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
    return fd;
}

static void prepare_message(struct inbox *inbox, int index, size_t size)
{
    inbox->metadata[index].part = (struct iovec){inbox->data[index], size};
    inbox->messages[index].msg_hdr =
        (struct msghdr){.msg_name = &inbox->metadata[index].sender,
                        .msg_namelen = sizeof(inbox->metadata[index].sender),
                        .msg_iov = &inbox->metadata[index].part,
                        .msg_iovlen = 1,
                        .msg_control = inbox->metadata[index].control,
                        .msg_controllen = sizeof(inbox->metadata[index].control)};
}

int udp_receive(int fd, struct inbox *inbox)
{
    for (int i = 0; i < INBOX_SIZE; i++)
        prepare_message(inbox, i, DATAGRAM_MAX);

    int count = recvmmsg(fd, inbox->messages, INBOX_SIZE, 0, NULL);

    return count < 0 ? -errno : count;
}

struct datagram udp_datagram(const struct inbox *inbox, int index)
{
    struct msghdr message = inbox->messages[index].msg_hdr;
    struct datagram datagram = {inbox->data[index], inbox->messages[index].msg_len, 0};

    for (struct cmsghdr *each = CMSG_FIRSTHDR(&message); each; each = CMSG_NXTHDR(&message, each))
        if (each->cmsg_level == IPPROTO_IPV6 && each->cmsg_type == IPV6_RECVFRAGSIZE)
            memcpy(&datagram.fragment_size, CMSG_DATA(each), sizeof(datagram.fragment_size));
    return datagram;
}

bool udp_sender(const struct inbox *inbox, int index, __be16 local_port, struct tuple *client,
                uint32_t *scope)
{
    const union socket_address *sender = &inbox->metadata[index].sender;
    const struct cmsghdr *control = CMSG_FIRSTHDR(&inbox->messages[index].msg_hdr);
    struct endpoint remote = endpoint_from_socket(sender);
    union {
        struct in_pktinfo ipv4;
        struct in6_pktinfo ipv6;
    } to;

    if (!control || !remote.port || address_is_any(&remote.address))
        return false;
    *client = (struct tuple){remote.address, {{}}, remote.port, local_port, IPPROTO_UDP};
    if (sender->any.sa_family == AF_INET) {
        memcpy(&to, CMSG_DATA(control), sizeof(to.ipv4));
        client->local = address_from_ipv4(to.ipv4.ipi_addr.s_addr);
        *scope = 0;
        return to.ipv4.ipi_addr.s_addr == to.ipv4.ipi_spec_dst.s_addr;
    }
    memcpy(&to, CMSG_DATA(control), sizeof(to.ipv6));
    client->local = address_from_bytes(AF_INET6, &to.ipv6.ipi6_addr);
    *scope = address_is_link_local(&client->local) || address_is_link_local(&client->remote)
                 ? to.ipv6.ipi6_ifindex
                 : 0;
    return !IN6_IS_ADDR_MULTICAST(&to.ipv6.ipi6_addr);
}

static void set_source(struct msghdr *message, const struct address *source, uint32_t scope)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    struct in_pktinfo ipv4 = {.ipi_spec_dst.s_addr = source->word[3]};
    struct in6_pktinfo ipv6 = {.ipi6_ifindex = scope};
    bool is_ipv4 = address_is_ipv4(source);
    size_t size = is_ipv4 ? sizeof(ipv4) : sizeof(ipv6);

    memcpy(&ipv6.ipi6_addr, source, sizeof(*source));
    control->cmsg_len = CMSG_LEN(size);
    control->cmsg_level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    control->cmsg_type = is_ipv4 ? IP_PKTINFO : IPV6_PKTINFO;
    memcpy(CMSG_DATA(control), is_ipv4 ? (const void *)&ipv4 : &ipv6, size);
    message->msg_controllen = CMSG_SPACE(size);
}

void udp_answer(int fd, const struct tuple *client, uint32_t scope, struct inbox *inbox, int count)
{
    struct endpoint remote = {.address = client->remote, .port = client->remote_port};

    for (int i = 0; i < count; i++) {
        struct msghdr *message = &inbox->messages[i].msg_hdr;

        prepare_message(inbox, i, inbox->messages[i].msg_len);
        message->msg_namelen = endpoint_to_socket(&remote, &inbox->metadata[i].sender);
        set_source(message, &client->local, scope);
    }
    socket_send_all(fd, inbox->messages, (unsigned)count);
}
