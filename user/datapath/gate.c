#include "datapath/gate.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/address.h"
#include "base/socket.h"

static int attach(struct programs *programs, int fd, bool listen_between)
{
    if (socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1) ||
        socket_set(fd, SOL_SOCKET, SO_ATTACH_BPF, programs->program.admit) ||
        (listen_between && listen(fd, SOMAXCONN)) ||
        socket_set(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, programs->program.refuse))
        return -errno;
    return 0;
}

int gate_attach(struct programs *programs, int fd)
{
    return attach(programs, fd, false);
}

int gate_attach_beside(struct programs *programs, int fd)
{
    return attach(programs, fd, true);
}

int gate_attach_udp(struct programs *programs, int fd)
{
    return socket_set(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, programs->program.refuse);
}

int gate_select(struct programs *programs, int fd, uint32_t socket)
{
    __u64 value = (__u64)fd;

    return bpf_map_update_elem(programs->map.sockets, &socket, &value, BPF_ANY);
}

int gate_assign(struct programs *programs, const struct endpoint *endpoint,
                const struct listener_state *listener)
{
    if (!listener)
        return bpf_map_delete_elem(programs->map.listeners, endpoint);
    programs->ports->of[ntohs(endpoint->port)] |= endpoint->udp ? PORT_LISTEN_UDP : PORT_LISTEN;
    return bpf_map_update_elem(programs->map.listeners, endpoint, listener, BPF_ANY);
}

enum access_verdict gate_look_up(const struct programs *programs, uint32_t service,
                                 const struct address *client)
{
    struct access_key key = access_key_for(READ_ONCE(programs->services[service].access_set),
                                           client, sizeof(*client) * 8);
    enum access_verdict verdict = ACCESS_ALLOW;

    if (key.set)
        bpf_map_lookup_elem(programs->map.access_rules, &key, &verdict);
    return verdict;
}

bool access_allows_unlisted(const struct access_rule *rules, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (rules[i].allow)
            return false;
    return true;
}
