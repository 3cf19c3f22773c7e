/* Reads a packet's headers once, into a descriptor that is the same for both families. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in6.h>

#include "lib/maps.h"

#define FAMILY_IPV4 2
#define FAMILY_IPV6 10
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV6_MORE_FRAGMENTS 0x0001
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define DIRECT_OFFSET_MAX 255
#define IPV6_EXTENSIONS_MAX 4

/* The kernel's own structures hide their addresses behind unions that differ between versions. */
struct ipv4_header {
    __u8 version_and_words;
    __u8 tos;
    __be16 length;
    __be16 id;
    __be16 fragment;
    __u8 ttl;
    __u8 protocol;
    __u16 checksum;
    __be32 source;
    __be32 destination;
};

struct ipv6_header {
    __be32 first_word;
    __be16 payload_length;
    __u8 next_header;
    __u8 hop_limit;
    struct address source;
    struct address destination;
};

union ip_header {
    struct ipv4_header v4;
    struct ipv6_header v6;
};

struct ipv6_extension {
    __u8 next_header;
    __u8 extra_octets;
    __be16 fragment;
    __be32 id;
};

enum fragment {
    WHOLE,
    FIRST_FRAGMENT,
    LATER_FRAGMENT,
};

enum origin {
    FROM_DEVICE,
    FROM_LOOPBACK, /* a local socket sent it */
    FROM_DAEMON,
};

struct packet {
    union ip_header ip;
    struct tuple tuple;
    struct tcp_header tcp; /* or UDP's header, whose ports are in the same place */
    __u32 ip_offset;
    __u32 transport_offset;
    __u32 transport_size;
    __u32 fragment_id;
    __u16 fragment_offset;
    __u16 last_fragment_offset; /* 0 in any other packet */
    enum fragment fragment;
    enum origin origin; /* set by the forwarder, not by parsing */
    bool ipv6;
} __attribute__((aligned(8)));

ALWAYS_INLINE void tuple_set_addresses(struct tuple *tuple, const union ip_header *ip, bool ipv6)
{
    tuple->remote = ipv6 ? ip->v6.source : address_from_ipv4(ip->v4.source);
    tuple->local = ipv6 ? ip->v6.destination : address_from_ipv4(ip->v4.destination);
}

ALWAYS_INLINE void tuple_set_ports(struct tuple *tuple, const struct tcp_header *tcp)
{
    tuple->remote_port = tcp->source_port;
    tuple->local_port = tcp->destination_port;
}

ALWAYS_INLINE __u8 ip_ttl(const union ip_header *ip, bool ipv6)
{
    return ipv6 ? ip->v6.hop_limit : ip->v4.ttl;
}

ALWAYS_INLINE bool tuple_equal(const struct tuple *a, const struct tuple *b)
{
    return a->remote_port == b->remote_port && a->local_port == b->local_port &&
           address_equal(&a->remote, &b->remote) && address_equal(&a->local, &b->local);
}

ALWAYS_INLINE bool tcp_opens(const struct tcp_header *tcp)
{
    return (tcp->flags & (FLAG_SYN | FLAG_ACK | FLAG_RST | FLAG_FIN)) == FLAG_SYN;
}

/* Returns NULL unless the header is in the skb's linear part, where it needs no helper call. */
ALWAYS_INLINE __u32 *header_in_place(const struct __sk_buff *skb, __u64 offset, __u32 size)
{
    barrier_var(offset);
    if (offset > DIRECT_OFFSET_MAX)
        return NULL;

    char *header = (char *)(long)READ_ONCE(skb->data) + offset;

    return header + size <= (char *)(long)READ_ONCE(skb->data_end) ? (void *)header : NULL;
}

ALWAYS_INLINE void copy_words(__u32 *to, const __u32 *from, __u32 size)
{
#pragma unroll
    for (__u32 i = 0; i < size / sizeof(*from); i++)
        to[i] = from[i];
}

ALWAYS_INLINE bool load_header(struct __sk_buff *skb, __u32 offset, void *to, __u32 size)
{
    const __u32 *header = header_in_place(skb, offset, size);

    if (!header)
        return bpf_skb_load_bytes(skb, offset, to, size) == 0;
    copy_words(to, header, size);
    return true;
}

/* For a size that varies. It fails unless that is from 1 to `room`. */
ALWAYS_INLINE bool load_bounded(struct __sk_buff *skb, __u32 offset, void *to, __u64 size,
                                __u32 room)
{
    /* The verifier of Linux 6.1 learns no lower bound from a comparison with 0. */
    __u64 last = size - 1;

    barrier_var(last);
    return last < room && !bpf_skb_load_bytes(skb, offset, to, last + 1);
}

/* A length of zero marks a GSO packet of more than 64 KiB. */
ALWAYS_INLINE __u32 ip_payload_size(const struct __sk_buff *skb, const struct packet *packet,
                                    __u32 stated, __u32 headers)
{
    return stated ? stated - headers : skb->len - packet->transport_offset;
}

ALWAYS_INLINE bool parse_ipv4(struct __sk_buff *skb, struct packet *packet)
{
    struct ipv4_header *ip = &packet->ip.v4;

    if (!load_header(skb, packet->ip_offset, ip, sizeof(*ip)))
        return false;

    __u32 size = (ip->version_and_words & 0xf) * 4U;
    __u32 fragment = bpf_ntohs(ip->fragment);

    packet->tuple.protocol = ip->protocol;
    packet->transport_offset = packet->ip_offset + size;
    packet->transport_size = ip_payload_size(skb, packet, bpf_ntohs(ip->length), size);
    packet->fragment_id = ip->id;
    if (fragment & (IPV4_FRAGMENT_OFFSET | IPV4_MORE_FRAGMENTS))
        packet->fragment = fragment & IPV4_FRAGMENT_OFFSET ? LATER_FRAGMENT : FIRST_FRAGMENT;
    packet->fragment_offset = (fragment & IPV4_FRAGMENT_OFFSET) * 8;
    if (!(fragment & IPV4_MORE_FRAGMENTS))
        packet->last_fragment_offset = packet->fragment_offset;
    return size >= sizeof(*ip) && ip->version_and_words >> 4 == 4;
}

ALWAYS_INLINE bool parse_ipv6(struct __sk_buff *skb, struct packet *packet)
{
    struct ipv6_header *ip = &packet->ip.v6;
    __u32 extensions = 0;

    if (!load_header(skb, packet->ip_offset, ip, sizeof(*ip)))
        return false;

    __u32 next = ip->next_header;

    for (int i = 0; i < IPV6_EXTENSIONS_MAX && packet->fragment != LATER_FRAGMENT; i++) {
        struct ipv6_extension extension;

        if (next != IPPROTO_HOPOPTS && next != IPPROTO_DSTOPTS && next != IPPROTO_FRAGMENT)
            break;
        if (bpf_skb_load_bytes(skb, packet->ip_offset + sizeof(*ip) + extensions, &extension,
                               sizeof(extension)))
            return false;
        if (next == IPPROTO_FRAGMENT) {
            packet->fragment_offset = bpf_ntohs(extension.fragment) & IPV6_FRAGMENT_OFFSET;
            packet->fragment = packet->fragment_offset ? LATER_FRAGMENT : FIRST_FRAGMENT;
            packet->fragment_id = extension.id;
            if (!(bpf_ntohs(extension.fragment) & IPV6_MORE_FRAGMENTS))
                packet->last_fragment_offset = packet->fragment_offset;
            extension.extra_octets = 0;
        }
        extensions += (extension.extra_octets + 1U) * sizeof(extension);
        next = extension.next_header;
    }
    packet->tuple.protocol = next;
    packet->transport_offset = packet->ip_offset + sizeof(*ip) + extensions;
    packet->transport_size =
        ip_payload_size(skb, packet, bpf_ntohs(ip->payload_length), extensions);
    /* On the wire, a mapped address would pass for an IPv4 flow's. */
    return bpf_ntohl(ip->first_word) >> 28 == 6 && !address_is_ipv4(&ip->source) &&
           !address_is_ipv4(&ip->destination);
}

/* Fills in everything but the transport header and the ports. */
ALWAYS_INLINE bool parse_ip(struct __sk_buff *skb, __u32 offset, bool ipv6, struct packet *packet)
{
    packet->ip_offset = offset;
    packet->ipv6 = ipv6;
    packet->fragment = WHOLE;
    packet->fragment_offset = packet->last_fragment_offset = 0;
    if (!(ipv6 ? parse_ipv6(skb, packet) : parse_ipv4(skb, packet)))
        return false;
    tuple_set_addresses(&packet->tuple, &packet->ip, ipv6);
    return true;
}

ALWAYS_INLINE struct tuple fragment_key(const struct packet *packet)
{
    struct tuple key = packet->tuple;

    key.remote_port = (__be16)packet->fragment_id;
    key.local_port = (__be16)(packet->fragment_id >> 16);
    return key;
}

ALWAYS_INLINE __u32 udp_length(const struct tcp_header *udp)
{
    return bpf_ntohl(udp->seq) >> 16;
}

ALWAYS_INLINE __u32 coarse_ticks(void)
{
    return (__u32)(bpf_ktime_get_coarse_ns() >> HEARD_SHIFT);
}

ALWAYS_INLINE __u32 packet_payload_size(const struct packet *packet)
{
    return packet->transport_size - tcp_header_size(&packet->tcp);
}

ALWAYS_INLINE bool packet_is_sound(const struct __sk_buff *skb, const struct packet *packet)
{
    __u32 header = tcp_header_size(&packet->tcp);

    return header >= sizeof(packet->tcp) && header <= packet->transport_size &&
           packet->transport_size <= skb->len - packet->transport_offset;
}

/* The state of the host's TCP socket that a packet with this tuple would reach, or 0. */
ALWAYS_INLINE __u32 socket_state(struct __sk_buff *skb, const struct tuple *tuple, bool ipv6)
{
    struct bpf_sock_tuple key;
    struct bpf_sock *socket;

    if (ipv6) {
        __builtin_memcpy(&key.ipv6, tuple, sizeof(key.ipv6));
        socket = bpf_skc_lookup_tcp(skb, &key, sizeof(key.ipv6), BPF_F_CURRENT_NETNS, 0);
    } else {
        key.ipv4.saddr = tuple->remote.word[3];
        key.ipv4.daddr = tuple->local.word[3];
        key.ipv4.sport = tuple->remote_port;
        key.ipv4.dport = tuple->local_port;
        socket = bpf_skc_lookup_tcp(skb, &key, sizeof(key.ipv4), BPF_F_CURRENT_NETNS, 0);
    }
    if (!socket)
        return 0;

    __u32 state = socket->state;

    bpf_sk_release(socket);
    return state;
}
