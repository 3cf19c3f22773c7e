#include "net/half_open.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdint.h>

#include "base/memory.h"
#include "base/socket.h"

#define TCP_FLAGS_OFFSET 13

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

void half_open_ignore_syn_acks(int fd)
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

bool half_open_next_sequence(int fd, uint32_t *sequence)
{
    socklen_t size = sizeof(*sequence);

    return !socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON) &&
           !socket_set(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE, TCP_SEND_QUEUE) &&
           !getsockopt(fd, IPPROTO_TCP, TCP_QUEUE_SEQ, sequence, &size);
}
