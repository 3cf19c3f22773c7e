#include "net/dial.h"

#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"

#define TCP_FLAGS_OFFSET 13

int stream_socket(int family)
{
    const struct linger none = {.l_onoff = 1, .l_linger = 0};
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &none, sizeof(none));
    socket_set(fd, SOL_SOCKET, SO_OOBINLINE, 1);
    socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

/* These two return `fd`, or close it and return -errno. */
static int connect_by_path(int fd, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    /* On other sockets, EAGAIN means that this host has no port left. */
    errno = errno == EAGAIN ? EBUSY : errno;
    return close_on_error(fd);
}

static int start_connect(int fd, const struct destination *destination)
{
    union socket_address address;
    socklen_t size;

    if (destination->source) {
        size = endpoint_to_socket(&(struct endpoint){.address = *destination->source}, &address);
        if (socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1) || bind(fd, &address.any, size))
            return close_on_error(fd);
    }
    size = endpoint_to_socket(&destination->endpoint, &address);
    return connect(fd, &address.any, size) && errno != EINPROGRESS ? close_on_error(fd) : fd;
}

/* A reset still arrives. Newer kernels require CAP_NET_ADMIN. */
static void ignore_syn_acks(int fd)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, TCP_FLAGS_OFFSET),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog filter = {ARRAY_SIZE(code), code};

    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

int dial_tcp(const struct destination *destination, enum last_ack ack)
{
    const char *path = destination->socket_path;
    int fd = stream_socket(path ? AF_UNIX : address_family(&destination->endpoint.address));

    if (fd < 0)
        return fd;
    if (ack != ACK_AT_ONCE)
        socket_set(fd, IPPROTO_TCP, TCP_QUICKACK, 0);
    if (ack == ACK_NEVER)
        ignore_syn_acks(fd);
    return path ? connect_by_path(fd, path) : start_connect(fd, destination);
}

int half_open_start(const struct address *source, const struct endpoint *server)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};
    union socket_address from;
    union socket_address to;
    socklen_t size = endpoint_to_socket(&(struct endpoint){.address = *source}, &from);
    int fd = socket(from.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    endpoint_to_socket(server, &to);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) ||
        bind(fd, &from.any, size) || (connect(fd, &to.any, size) && errno != EINPROGRESS))
        return close_on_error(fd);
    return fd;
}

bool half_open_was_answered(int fd)
{
    uint32_t counters[SK_MEMINFO_VARS] = {};
    socklen_t size = sizeof(counters);
    struct tcp_info info = {};
    socklen_t info_size = sizeof(info);

    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, counters, &size);
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &info_size);
    return counters[SK_MEMINFO_DROPS] > 0 && info.tcpi_state == TCP_SYN_SENT;
}

bool half_open_next_sequence(int fd, uint32_t *sequence)
{
    socklen_t size = sizeof(*sequence);

    return !socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON) &&
           !socket_set(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE, TCP_SEND_QUEUE) &&
           !getsockopt(fd, IPPROTO_TCP, TCP_QUEUE_SEQ, sequence, &size);
}

int dial_test_path(const char *path)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    AUTO_CLOSE int result = fd < 0 ? -errno : connect_by_path(fd, path);

    /* The kernel finds the server's socket before it objects to the type of ours. */
    if (result == -EPROTOTYPE)
        return 0;
    return result < 0 ? result : -EPROTOTYPE;
}

int dial_udp(const struct destination *destination)
{
    int family = address_family(&destination->endpoint.address);
    int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    return fd < 0 ? -errno : start_connect(fd, destination);
}

bool error_is_local_shortage(int error, bool lacks_route)
{
    switch (-error) {
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:    /* socket memory, or the neighbour table */
    case ENOSPC:     /* epoll watches */
    case EADDRINUSE: /* ports, from bind() */
    case EAGAIN:     /* UDP ports, or the send buffer */
        return true;
    case EADDRNOTAVAIL: /* TCP ports, or the source address itself */
        return !lacks_route;
    default:
        return false;
    }
}
