/* Address and port translation. The checksum helpers know what offloads have left undone. */
#pragma once

#include "lib/parse.h"

#define TCP_CHECKSUM_OFFSET __builtin_offsetof(struct tcp_header, checksum)
#define UDP_CHECKSUM_OFFSET 6
#define PORTS_SIZE 4

/* What replacing a word adds to a checksum. Sums of these fit 64 bits, and are folded once. */
ALWAYS_INLINE __u64 word_change(__u32 from, __u32 to)
{
    return (__u64)~from + to;
}

ALWAYS_INLINE __u32 fold_change(__u64 change)
{
    change = (change & 0xffffffff) + (change >> 32);
    return (__u32)(change + (change >> 32));
}

ALWAYS_INLINE __u16 checksum_after(__u16 checksum, __u64 change)
{
    __u32 sum = fold_change(change + (__u16)~checksum);

    sum = (sum & 0xffff) + (sum >> 16);
    return (__u16) ~(sum + (sum >> 16));
}

ALWAYS_INLINE bool store_header(struct __sk_buff *skb, __u32 offset, const void *from, __u32 size)
{
    __u32 *header = header_in_place(skb, offset, size);

    if (!header)
        return bpf_skb_store_bytes(skb, offset, from, size, 0) == 0;
    copy_words(header, from, size);
    return true;
}

/* Volatile, or the compiler loads all sixteen words first and spills them. */
ALWAYS_INLINE __u64 replace_address(volatile struct address *field,
                                    const volatile struct address *address)
{
    __u64 change = 0;

    for (int i = 0; i < 4; i++) {
        __u32 word = address->word[i];

        change += word_change(field->word[i], word);
        field->word[i] = word;
        asm volatile("" : "+r"(change));
    }
    return change;
}

OUT_OF_LINE __s64 rewrite_ipv6(struct __sk_buff *skb, struct packet *packet,
                               const struct address *source, const struct address *destination,
                               __u32 hop_count)
{
    struct ipv6_header *ip = &packet->ip.v6;

    if (hop_count && ip->hop_limit <= hop_count)
        return -1;

    __u64 change = replace_address(&ip->source, source);

    change += replace_address(&ip->destination, destination);
    ip->hop_limit -= hop_count;
    /* No header checksum balances this store in a sum that the device computed. */
    if (bpf_skb_store_bytes(skb, packet->ip_offset, ip, sizeof(*ip),
                            hop_count ? BPF_F_RECOMPUTE_CSUM : 0))
        return -1;
    return (__s64)change;
}

/* Stores new addresses, and lowers the TTL by `hop_count`. Returns the addresses' change, or -1. */
ALWAYS_INLINE __s64 rewrite_ip(struct __sk_buff *skb, struct packet *packet,
                               const struct address *source, const struct address *destination,
                               __u32 hop_count)
{
    struct ipv4_header *ip = &packet->ip.v4;

    if (packet->ipv6)
        return rewrite_ipv6(skb, packet, source, destination, hop_count);
    if (hop_count && ip->ttl <= hop_count)
        return -1;

    __u64 change = word_change(ip->source, source->word[3]) +
                   word_change(ip->destination, destination->word[3]);

    ip->checksum = checksum_after(ip->checksum, change + word_change(bpf_htons(hop_count << 8), 0));
    ip->ttl -= hop_count;
    ip->source = source->word[3];
    ip->destination = destination->word[3];
    return store_header(skb, packet->ip_offset, ip, sizeof(*ip)) ? (__s64)change : -1;
}

/* These two change the descriptor's copy, and return the change in the checksum. */
ALWAYS_INLINE __u64 set_ports(struct tcp_header *tcp, __be16 source, __be16 destination)
{
    __u64 change =
        word_change(tcp->source_port, source) + word_change(tcp->destination_port, destination);

    tcp->source_port = source;
    tcp->destination_port = destination;
    return change;
}

ALWAYS_INLINE __u64 flip_number(__be32 *number)
{
    __be32 before = *number;

    *number ^= bpf_htonl(TOP_BIT);
    return word_change(before, *number);
}

ALWAYS_INLINE bool fix_checksum(struct __sk_buff *skb, __u32 offset, __u64 change, __u64 flags)
{
    return !bpf_l4_csum_replace(skb, offset, 0, fold_change(change), flags);
}

/*
 * A partial checksum, which the device will finish, covers only the addresses and is not inverted.
 * The result of the first helper call usually shows which kind this one is. The ports can then be
 * added in place, which saves the second call.
 */
ALWAYS_INLINE bool fix_transport_checksum(struct __sk_buff *skb, __u32 offset, __u16 before,
                                          __u64 addresses, __u64 header, __u64 flags)
{
    __u16 whole = checksum_after(before, addresses);
    __u16 partial = ~checksum_after(~before, addresses);

    if (!fix_checksum(skb, offset, addresses, BPF_F_PSEUDO_HDR | flags))
        return false;

    __u16 *checksum = (__u16 *)header_in_place(skb, offset, sizeof(*checksum));

    if (!checksum || whole % 0xffff == partial % 0xffff || !before ||
        (*checksum != whole && *checksum != partial))
        return fix_checksum(skb, offset, header, flags);
    if (*checksum == whole) {
        whole = checksum_after(whole, header);
        *checksum = whole || !flags ? whole : 0xffff;
    }
    return true;
}

/* Makes the packet one that this host sends to the remote end of `to`. */
ALWAYS_INLINE bool rewrite_segment(struct __sk_buff *skb, struct packet *packet,
                                   const struct tuple *to, __u32 flips, bool from_client)
{
    struct tcp_header *tcp = &packet->tcp;
    __u32 checksum = packet->transport_offset + TCP_CHECKSUM_OFFSET;
    __s64 addresses = rewrite_ip(skb, packet, &to->local, &to->remote, 1);

    if (addresses < 0)
        return false;
    if (packet->fragment == LATER_FRAGMENT)
        return true;

    __u64 header = set_ports(tcp, to->local_port, to->remote_port);

    if (flips & FLIP_SEQUENCE)
        header += from_client ? flip_number(&tcp->seq) : flip_number(&tcp->ack);
    return store_header(skb, packet->transport_offset, tcp,
                        __builtin_offsetof(struct tcp_header, words_and_reserved)) &&
           fix_transport_checksum(skb, checksum, tcp->checksum, addresses, header, 0);
}
