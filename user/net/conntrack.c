#include "net/conntrack.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <unistd.h>

#include "base/memory.h"
#include "net/dial.h"

#define COUNT_PATH "/proc/sys/net/netfilter/nf_conntrack_count"
#define RECHECK_MS 100

int conntrack_open(struct conntrack *conntrack)
{
    conntrack->count_fd = -1;
    conntrack->socket = netlink_open(NETLINK_NETFILTER);
    return conntrack->socket ? 0 : -errno;
}

void conntrack_close(struct conntrack *conntrack)
{
    if (conntrack->socket)
        close_indirect(&conntrack->count_fd);
    netlink_close(conntrack->socket);
}

bool conntrack_is_active(struct conntrack *conntrack, uint64_t now)
{
    char digit;

    if (now - conntrack->checked_at < RECHECK_MS)
        return conntrack->active;
    conntrack->checked_at = now;
    if (conntrack->count_fd < 0)
        conntrack->count_fd = open(COUNT_PATH, O_RDONLY | O_CLOEXEC);
    conntrack->active = pread(conntrack->count_fd, &digit, 1, 0) == 1 && digit != '0';
    return conntrack->active;
}

/* The entry is the one that packets from `tuple->remote` match, in either direction. */
static struct nlmsghdr *begin_request(void *buffer, enum cntl_msg_types type,
                                      const struct tuple *tuple)
{
    struct nlmsghdr *request =
        netlink_begin(buffer, NFNL_SUBSYS_CTNETLINK << 8 | type, 0, sizeof(struct nfgenmsg));
    struct nfgenmsg *header = mnl_nlmsg_get_payload(request);
    bool ipv4 = address_is_ipv4(&tuple->remote);

    header->nfgen_family = address_family(&tuple->remote);

    struct nlattr *whole = mnl_attr_nest_start(request, CTA_TUPLE_ORIG);
    struct nlattr *part = mnl_attr_nest_start(request, CTA_TUPLE_IP);

    netlink_put_address(request, ipv4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, &tuple->remote);
    netlink_put_address(request, ipv4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, &tuple->local);
    mnl_attr_nest_end(request, part);
    part = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(request, CTA_PROTO_NUM, tuple->protocol);
    mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, tuple->remote_port);
    mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, tuple->local_port);
    mnl_attr_nest_end(request, part);
    mnl_attr_nest_end(request, whole);
    return request;
}

void conntrack_forget(struct conntrack *conntrack, const struct tuple *client)
{
    if (conntrack->batch_size + NETLINK_REQUEST_SIZE > sizeof(conntrack->batch))
        conntrack_flush(conntrack);
    conntrack->batch_size +=
        begin_request(conntrack->batch + conntrack->batch_size, IPCTNL_MSG_CT_DELETE, client)
            ->nlmsg_len;
}

void conntrack_flush(struct conntrack *conntrack)
{
    if (!conntrack->batch_size)
        return;
    mnl_socket_sendto(conntrack->socket, conntrack->batch, conntrack->batch_size);
    conntrack->batch_size = 0;
    /* Only failures are answered, and an entry that is gone already is no failure to us. */
    while (recv(mnl_socket_get_fd(conntrack->socket), NULL, 0, 0) >= 0 || errno == ENOBUFS)
        continue;
}

struct entry {
    bool translated;
    struct tuple original;
};

static int read_entry(const struct nlmsghdr *message, void *context)
{
    const struct nfgenmsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *tuple = netlink_find(message, sizeof(*header), CTA_TUPLE_ORIG);
    const struct nlattr *ip = netlink_find_nested(tuple, CTA_TUPLE_IP);
    const struct nlattr *ports = netlink_find_nested(tuple, CTA_TUPLE_PROTO);
    const struct nlattr *source_port = netlink_find_nested(ports, CTA_PROTO_SRC_PORT);
    const struct nlattr *destination_port = netlink_find_nested(ports, CTA_PROTO_DST_PORT);
    bool ipv4 = header->nfgen_family == AF_INET;

    if (!source_port || !destination_port)
        return MNL_CB_OK;
    *(struct entry *)context = (struct entry){
        ntohl(netlink_u32(netlink_find(message, sizeof(*header), CTA_STATUS))) & IPS_NAT_MASK,
        {netlink_address(netlink_find_nested(ip, ipv4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC)),
         netlink_address(netlink_find_nested(ip, ipv4 ? CTA_IP_V4_DST : CTA_IP_V6_DST)),
         mnl_attr_get_u16(source_port), mnl_attr_get_u16(destination_port), 0}};
    return MNL_CB_OK;
}

/* The entry that the host's own packets to the remote end of `tuple` match. */
static struct entry entry_for_sending(struct conntrack *conntrack, const struct tuple *tuple)
{
    struct tuple sent = {tuple->local, tuple->remote, tuple->local_port, tuple->remote_port,
                         tuple->protocol};
    struct netlink_request buffer;
    struct entry entry = {};

    netlink_ask(conntrack->socket, begin_request(&buffer, IPCTNL_MSG_CT_GET, &sent), read_entry,
                &entry);
    entry.original.protocol = tuple->protocol;
    return entry;
}

bool conntrack_undo_nat(struct conntrack *conntrack, struct tuple *client)
{
    struct entry entry = entry_for_sending(conntrack, client);

    if (entry.translated)
        *client = entry.original;
    return entry.translated;
}

bool conntrack_translates(struct conntrack *conntrack, const struct address *source,
                          const struct endpoint *backend)
{
    union socket_address from = {};
    socklen_t size = sizeof(from);
    AUTO_CLOSE int fd = half_open_start(source, backend);

    /* If it cannot be tested, assume NAT: the relay works either way. */
    if (fd < 0 || getsockname(fd, &from.any, &size))
        return true;

    struct tuple back = {backend->address, *source, backend->port, endpoint_from_socket(&from).port,
                         IPPROTO_TCP};

    return entry_for_sending(conntrack, &back).translated;
}
