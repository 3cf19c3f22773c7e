/* Making the sockets that the relay and the checks use. */
#pragma once

#include "base/address.h"

/* Returns a TCP socket with the relay's options, or -errno. */
int stream_socket(int family);

struct destination {
    struct endpoint endpoint;
    const char *socket_path;      /* in place of the endpoint, or NULL */
    const struct address *source; /* or NULL */
};

/* Returns such a socket that has begun to connect, or -errno. */
int dial_tcp(const struct destination *destination);
/* The same, but until TCP_QUICKACK is set it delays ACKs, even the handshake's, to go with data. */
int dial_tcp_delaying_acks(const struct destination *destination);
/*
 * The same, but it never finishes the handshake: see half_open_was_answered(). If the kernel
 * denies the socket filter, it connects, and there are 200 ms to close it before its ACK leaves.
 */
int dial_half_open(const struct destination *destination);
/* Returns 0 if a server's stream socket is at the path, or -errno. The server sees nothing. */
int dial_test_path(const char *path);
/* Returns a non-blocking UDP socket that is connected to the endpoint, or -errno. */
int dial_udp(const struct destination *destination);
/*
 * Whether a -errno from making, connecting or using a socket is this host's own shortage, and says
 * nothing of the other end. Any other means that the backend refused or cannot be reached, except
 * -EBUSY: a Unix socket is listening, and its accept queue is full.
 */
bool error_is_local_shortage(int error);
