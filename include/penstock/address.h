/* One address type for both families, shared by the eBPF programs and the daemon. */
#pragma once

#include <asm/byteorder.h>
#include <linux/types.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline, unused))

/* IPv4 is stored as ::ffff:a.b.c.d. */
struct address {
    __be32 word[4];
};

struct endpoint {
    struct address address;
    __be16 port;
    __u16 udp; /* set only in the keys of listeners and of port pools */
};

/* The length counts all 128 bits, so an IPv4 /24 has length 120. */
struct prefix {
    struct address address;
    __u32 length;
};

/* A connection as this host sees it: `remote` sends to `local`. */
struct tuple {
    struct address remote;
    struct address local;
    __be16 remote_port;
    __be16 local_port;
    __u32 protocol;
};

#define IPV4_MAPPED_WORD __constant_cpu_to_be32(0xffff)
#define IPV4_MAPPED_BITS 96

ALWAYS_INLINE struct address address_from_ipv4(__be32 ipv4)
{
    return (struct address){{0, 0, IPV4_MAPPED_WORD, ipv4}};
}

ALWAYS_INLINE bool address_is_ipv4(const struct address *address)
{
    return (address->word[0] | address->word[1] | (address->word[2] ^ IPV4_MAPPED_WORD)) == 0;
}

/* True for 0.0.0.0 and for ::. */
ALWAYS_INLINE bool address_is_any(const struct address *address)
{
    return (address->word[0] | address->word[1] | address->word[3]) == 0 &&
           (address->word[2] == 0 || address->word[2] == IPV4_MAPPED_WORD);
}

ALWAYS_INLINE bool address_equal(const struct address *a, const struct address *b)
{
    return ((a->word[0] ^ b->word[0]) | (a->word[1] ^ b->word[1]) | (a->word[2] ^ b->word[2]) |
            (a->word[3] ^ b->word[3])) == 0;
}
