/*
 * Errors on a socket that is connected to a backend. As on the kernel lane, only an ICMP
 * "destination unreachable" counts against the backend. An errno alone cannot tell: EHOSTUNREACH
 * also stands for an expired TTL and for a route of this host's.
 */
#pragma once

#include <stddef.h>

enum udp_sending {
    UDP_SENT,
    UDP_DROPPED,  /* by this host: a full buffer or table, no memory, the firewall, its size */
    UDP_NO_ROUTE, /* or no source address; the socket is of no more use */
    UDP_REFUSED,  /* the backend refused an earlier datagram */
};

/* Linux otherwise hides "host unreachable", and its own drops. */
void udp_hear_errors(int fd);
enum udp_sending udp_send(int fd, const void *data, size_t size);
/* Call it when a read has returned -errno, or the socket stays readable. */
bool udp_was_refused(int fd, int error);
