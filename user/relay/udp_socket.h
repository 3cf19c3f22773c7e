/* The daemon's UDP sockets. */
#pragma once

#include <penstock/messages.h>

#include "base/address.h"

#define INBOX_SIZE 32

/* Buffers for one recvmmsg(). A page becomes resident only once a datagram has reached it. */
struct inbox {
    struct mmsghdr messages[INBOX_SIZE];
    struct {
        struct iovec part;
        union socket_address sender;
        alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
                                             CMSG_SPACE(sizeof(int))];
    } metadata[INBOX_SIZE];
    unsigned char data[INBOX_SIZE][DATAGRAM_MAX];
};

struct datagram {
    const void *data;
    size_t size;
    uint32_t fragment_size; /* of the largest IPv6 packet, if it came in several; else 0 */
};

/* Returns the socket, or -errno. Only with `beside` may another socket have the port already. */
int udp_bind(const struct endpoint *endpoint, bool beside);
/* Returns how many datagrams it has read, or -errno. */
int udp_receive(int fd, struct inbox *inbox);
struct datagram udp_datagram(const struct inbox *inbox, int index);
/* False if the datagram cannot be answered, as one to a broadcast address. */
bool udp_sender(const struct inbox *inbox, int index, __be16 local_port, struct tuple *client,
                uint32_t *scope);
/* Sends the first `count` of the batch from the address that the client used. */
void udp_answer(int fd, const struct tuple *client, uint32_t scope, struct inbox *inbox, int count);
