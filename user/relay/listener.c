#include "relay/listener.h"

#include "base/socket.h"
#include "net/dial.h"

int listener_bind_socket(int fd, const struct endpoint *endpoint, bool reuse_port)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);

    /* Free binding lets a standby listen on a floating address that it does not hold yet. */
    if (socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1) ||
        (address.any.sa_family == AF_INET6 && socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) ||
        socket_set(fd, SOL_SOCKET, SO_REUSEPORT, reuse_port) || bind(fd, &address.any, size))
        return close_on_error(fd);
    return fd;
}

int listener_bind(const struct endpoint *endpoint, bool beside)
{
    int fd = stream_socket(address_family(&endpoint->address));

    if (fd < 0)
        return fd;
    return socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) ? close_on_error(fd)
                                                       : listener_bind_socket(fd, endpoint, beside);
}

int listener_accept(int fd, const struct endpoint *endpoint, struct tuple *client)
{
    union socket_address address = {};
    socklen_t size = sizeof(address);
    int accepted = accept4(fd, &address.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (accepted < 0)
        return -errno;

    struct endpoint remote = endpoint_from_socket(&address);
    struct endpoint local = *endpoint;

    if (address_is_any(&local.address) && getsockname(accepted, &address.any, &size) == 0)
        local = endpoint_from_socket(&address);
    *client = (struct tuple){remote.address, local.address, remote.port, local.port, IPPROTO_TCP};
    return accepted;
}
