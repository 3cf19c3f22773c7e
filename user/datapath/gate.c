#include "datapath/gate.h"

#include <bpf/bpf.h>
#include <sys/param.h>

#include "base/socket.h"

/*
 * A socket that overlaps another cannot begin to listen with a reuseport program, so it gets that
 * one last. On a UDP socket the gate only refuses, and the daemon takes the places.
 */
static int attach(const struct programs *programs, const struct gate_socket *socket)
{
    int fd = socket->fd;

    if (!socket->endpoint.udp &&
        (socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1) ||
         socket_set(fd, SOL_SOCKET, SO_ATTACH_BPF, programs->program.admit) ||
         (socket->beside && listen(fd, SOMAXCONN))))
        return -errno;
    return socket_set(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, programs->program.refuse);
}

static int set_backlog(const struct gate_socket *socket, uint32_t backlog)
{
    return !socket->endpoint.udp && listen(socket->fd, (int)MIN(backlog, INT32_MAX)) ? -errno : 0;
}

static int listen_behind_gate(struct programs *programs, const struct gate_socket *socket,
                              uint32_t backlog)
{
    const struct endpoint *endpoint = &socket->endpoint;

    programs->ports->of[ntohs(endpoint->port)] |= endpoint->udp ? PORT_LISTEN_UDP : PORT_LISTEN;

    int error = bpf_map_update_elem(programs->map.listeners, endpoint, &socket->state, BPF_ANY);

    if (!error && !socket->attached)
        error = attach(programs, socket);
    error = error ?: set_backlog(socket, backlog);
    /* From now on, other sockets that join the port are never chosen. */
    if (!error && !socket->listening)
        error = bpf_map_update_elem(programs->map.sockets, &socket->state.socket,
                                    &(__u64){socket->fd}, BPF_ANY);
    return error;
}

static int listen_without_gate(const struct gate_socket *socket, uint32_t backlog)
{
    int error = set_backlog(socket, backlog);

    return error || socket->listening ? error : socket_set(socket->fd, SOL_SOCKET, SO_REUSEPORT, 0);
}

int gate_listen(struct programs *programs, struct gate_socket *socket, uint32_t backlog)
{
    int error = programs->unavailable ? listen_without_gate(socket, backlog)
                                      : listen_behind_gate(programs, socket, backlog);

    if (!error)
        socket->listening = socket->attached = true;
    return error;
}

void gate_remove(struct programs *programs, const struct endpoint *endpoint)
{
    if (!programs->unavailable)
        bpf_map_delete_elem(programs->map.listeners, endpoint);
}
