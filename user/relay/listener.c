#include "relay/listener.h"

#include <unistd.h>

#include "base/socket.h"
#include "relay/relay.h"

int listener_bind(const struct endpoint *endpoint, bool beside)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    int fd = stream_socket(address.any.sa_family);

    if (fd < 0)
        return fd;
    /* Free binding lets a standby listen on a floating address that it does not hold yet. */
    if (socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) || socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1) ||
        (address.any.sa_family == AF_INET6 && socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) ||
        socket_set(fd, SOL_SOCKET, SO_REUSEPORT, beside) || bind(fd, &address.any, size)) {
        int error = -errno;

        close(fd);
        return error;
    }
    return fd;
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
