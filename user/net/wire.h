/* Making IP packets. */
#pragma once

#include <netinet/ip6.h>
#include <stddef.h>
#include <stdint.h>

#include <penstock/messages.h>

#define DEFAULT_TTL 64
#define IP_HEADERS_MAX (sizeof(struct ip6_hdr) + sizeof(struct ip6_frag))

/* The fields of an IP header that a packet takes over from another. */
struct ip_traits {
    __be32 first_word; /* has the traffic class and the flow label */
    uint8_t ttl;
};

/* Where the bytes lie in a datagram that may be fragmented. */
struct piece {
    uint32_t id; /* as on the wire */
    uint32_t offset;
    bool more;
};

/* What follows an IP header, and the fields of that header that vary. */
struct payload {
    const void *bytes;
    uint16_t size;
    uint8_t protocol;
    struct ip_traits traits;
    const struct piece *piece; /* with one, the bytes have their checksum already */
};

/* A segment without data or options, in host order. */
struct bare_segment {
    uint32_t seq;
    uint32_t ack;
    uint8_t flags;
    __be16 window;
};

struct tcp_header wire_tcp_header(__be16 source, __be16 destination, struct bare_segment segment);

/* For a packet that this host originates. */
static inline struct payload wire_payload(const void *bytes, size_t size, uint8_t protocol)
{
    return (struct payload){bytes, size, protocol, {.ttl = DEFAULT_TTL}, NULL};
}

/* Sets the checksum of a whole TCP, UDP or ICMP message. */
void wire_set_checksum(void *message, size_t size, uint8_t protocol, const struct address *from,
                       const struct address *to);
/* Returns the size, which is at most IP_HEADERS_MAX more than the payload's. */
size_t wire_write_packet(unsigned char *out, const struct address *from, const struct address *to,
                         const struct payload *payload);

/*
 * These send a header without data at once, from a raw socket and so through the OUTPUT chain.
 * `scope` is the device of a link-local address.
 */
void wire_send_raw(const struct address *from, const struct address *to, uint32_t scope,
                   const struct payload *payload);
void wire_send_segment(const struct tuple *to, uint32_t scope, struct bare_segment segment);
