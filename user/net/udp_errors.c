#include "net/udp_errors.h"

#include <time.h>

#include <linux/errqueue.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <string.h>

#include "base/address.h"
#include "base/socket.h"

#define ERRORS_PER_READ 32

void udp_hear_errors(int fd)
{
    /* A socket ignores or rejects the other family's. */
    socket_set(fd, IPPROTO_IP, IP_RECVERR, 1);
    socket_set(fd, IPPROTO_IPV6, IPV6_RECVERR, 1);
}

static int send_once(int fd, const void *data, size_t size)
{
    return send(fd, data, size, 0) < 0 ? errno : 0;
}

enum udp_sending udp_send(int fd, const void *data, size_t size)
{
    int error = send_once(fd, data, size);

    /* It may be the ICMP error of an earlier datagram, which stays queued for udp_was_refused(). */
    if (error && error != ECONNREFUSED)
        error = send_once(fd, data, size);
    switch (error) {
    case 0:
        return UDP_SENT;
    case ECONNREFUSED:
        return UDP_REFUSED;
    case ENETUNREACH:
    case EHOSTUNREACH: /* an `unreachable` route */
    case EACCES:       /* a `prohibit` route */
    case EINVAL:       /* a `blackhole` route */
    case ENETDOWN:
    case ENODEV:
    case EADDRNOTAVAIL:
        return UDP_NO_ROUTE;
    default:
        return UDP_DROPPED;
    }
}

static bool is_unreachable(const struct sock_extended_err *error)
{
    if (error->ee_origin == SO_EE_ORIGIN_ICMP6)
        return error->ee_type == ICMP6_DST_UNREACH;
    return error->ee_origin == SO_EE_ORIGIN_ICMP && error->ee_type == ICMP_DEST_UNREACH &&
           error->ee_code != ICMP_FRAG_NEEDED;
}

static bool next_error(int fd, struct sock_extended_err *error)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*error) + sizeof(union socket_address))];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof(control)};

    if (recvmsg(fd, &message, MSG_ERRQUEUE) < 0 || !CMSG_FIRSTHDR(&message))
        return false;
    memcpy(error, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(*error));
    return true;
}

bool udp_was_refused(int fd, int error)
{
    struct sock_extended_err queued;

    for (int i = 0; i < ERRORS_PER_READ && next_error(fd, &queued); i++)
        if (is_unreachable(&queued))
            return true;
    /* A full socket has no room to queue it. */
    return error == -ECONNREFUSED;
}
