/* IP packets built from descriptions, with checksums that owe nothing to the programs' code. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <penstock/messages.h>

#include "base/address.h"

#define TEST_PACKET_MAX 1024
#define OPTIONS_MAX 40
#define UDP_CHECKSUM_AT 6

struct datagram {
    uint8_t bytes[TEST_PACKET_MAX];
    size_t size;
    size_t transport; /* the offset of its header */
    bool ipv6;
    uint8_t id;
};

struct envelope {
    struct endpoint from;
    struct endpoint to;
    uint8_t ttl;
    uint8_t padding; /* bytes of IPv4 options, or of an IPv6 extension; a multiple of 8 */
    uint8_t id;      /* tells one datagram's fragments from another's */
};

struct tcp_options {
    uint8_t size; /* a multiple of 4 */
    uint8_t bytes[OPTIONS_MAX];
};

#define OPTIONS(...) ((struct tcp_options){sizeof((uint8_t[]){__VA_ARGS__}), {__VA_ARGS__}})

struct segment {
    struct envelope ip;
    uint32_t seq;
    uint32_t ack;
    uint8_t flags;
    uint16_t payload;
    struct tcp_options options;
};

struct datagram datagram_tcp(const struct segment *segment);
/* The payload begins with `first_word`, as far as it reaches. */
struct datagram datagram_udp(const struct envelope *ip, size_t payload, uint16_t first_word);
/* An error that quotes the IP header of `quoted` and at most `quoted_size` bytes beyond it. */
struct datagram datagram_icmp(const struct envelope *ip, uint8_t type, uint8_t code,
                              const struct datagram *quoted, size_t quoted_size);
/* The part of the transport's bytes that starts at `offset`. */
struct datagram datagram_fragment(const struct datagram *whole, size_t offset, size_t size);
/* Sets a TCP packet's lengths and checksums again, after an edit. */
void datagram_seal_tcp(struct datagram *datagram);

/* The ones' complement sum, in which 0 and 0xffff are the same number: 0. */
uint32_t internet_sum(const uint8_t *bytes, size_t size);
