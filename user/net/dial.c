#include "net/dial.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"
#include "net/half_open.h"

enum last_ack {
    ACK_AT_ONCE,
    ACK_DELAYED,
    ACK_NEVER,
};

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

static int connect_by_path(int fd, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return 0;
    /* On other sockets, EAGAIN means that this host has no port left. */
    return errno == EAGAIN ? -EBUSY : -errno;
}

/* Returns `fd`, or closes it and returns -errno. */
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

static int open_and_connect(const struct destination *destination, enum last_ack ack)
{
    const char *path = destination->socket_path;
    int fd = stream_socket(path ? AF_UNIX : address_family(&destination->endpoint.address));

    if (fd < 0)
        return fd;
    if (ack != ACK_AT_ONCE)
        socket_set(fd, IPPROTO_TCP, TCP_QUICKACK, 0);
    if (ack == ACK_NEVER)
        half_open_ignore_syn_acks(fd);
    if (!path)
        return start_connect(fd, destination);

    int error = connect_by_path(fd, path);

    if (error)
        close(fd);
    return error ? error : fd;
}

int dial_tcp(const struct destination *destination)
{
    return open_and_connect(destination, ACK_AT_ONCE);
}

int dial_tcp_delaying_acks(const struct destination *destination)
{
    return open_and_connect(destination, ACK_DELAYED);
}

int dial_half_open(const struct destination *destination)
{
    return open_and_connect(destination, ACK_NEVER);
}

int dial_test_path(const char *path)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;

    /* The kernel finds the server's socket before it objects to the type of ours. */
    int error = connect_by_path(fd, path);

    if (error == -EPROTOTYPE)
        return 0;
    return error ? error : -EPROTOTYPE;
}

int dial_udp(const struct destination *destination)
{
    int family = address_family(&destination->endpoint.address);
    int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    return fd < 0 ? -errno : start_connect(fd, destination);
}

bool error_is_local_shortage(int error)
{
    switch (-error) {
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:       /* socket memory, or the neighbour table */
    case ENOSPC:        /* epoll watches */
    case EADDRNOTAVAIL: /* TCP ports, or the source address itself */
    case EADDRINUSE:    /* ports, from bind() */
    case EAGAIN:        /* UDP ports, or the send buffer */
        return true;
    default:
        return false;
    }
}
