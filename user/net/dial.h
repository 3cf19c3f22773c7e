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

/* When the ACK that completes the handshake leaves. */
enum last_ack {
    ACK_AT_ONCE,
    ACK_DELAYED, /* to go with data, as do later ones until TCP_QUICKACK is set */
    ACK_NEVER,   /* if the kernel denies the socket filter, it leaves after 200 ms */
};

/* Returns such a socket that has begun to connect, or -errno. */
int dial_tcp(const struct destination *destination, enum last_ack ack);

/* Sends a SYN from a socket that drops every answer, even a reset. Returns it, or -errno. */
int half_open_start(const struct address *source, const struct endpoint *server);
/* These two take such a socket, or one with ACK_NEVER. The server's application sees neither. */
bool half_open_was_answered(int fd);
/* The sequence number for a reset. Needs CAP_NET_ADMIN. The socket must then be closed. */
bool half_open_next_sequence(int fd, uint32_t *sequence);

/* Returns 0 if a server's stream socket is at the path, or -errno. The server sees nothing. */
int dial_test_path(const char *path);
/* Returns a non-blocking UDP socket that is connected to the endpoint, or -errno. */
int dial_udp(const struct destination *destination);
/*
 * Whether a -errno from making, connecting or using a socket is this host's own shortage, and says
 * nothing of the other end. Any other means that the backend refused or cannot be reached, except
 * -EBUSY: a Unix socket is listening, and its accept queue is full. `lacks_route`: the host has no
 * address of the other end's family, which is no passing shortage.
 */
bool error_is_local_shortage(int error, bool lacks_route);
