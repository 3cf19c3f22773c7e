/* Edits to a forwarded segment's TCP options. */
#pragma once

#include "lib/nat.h"

#define MSS_OPTION_SIZE 4
#define SACK_EDGES_MAX 8

/* The low 16 bits hold the largest MSS to let through. */
enum option_edit {
    EDIT_MSS_MASK = 0xffff,
    EDIT_HANDSHAKE = 1 << 16, /* clamp the MSS; blank Fast Open and MPTCP */
    EDIT_FLIP_VALUE = 1 << 17,
    EDIT_FLIP_ECHO = 1 << 18,
    EDIT_FLIP_SACK = 1 << 19,
};

/* The byte at `at` in the TCP header becomes (byte & keep) ^ toggle. */
VERIFIED_ONCE(int patch_byte(struct __sk_buff *skb, __u32 tcp, __u32 at, __u32 keep, __u32 toggle))
{
    __u8 before;

    if (bpf_skb_load_bytes(skb, tcp + at, &before, 1))
        return -1;

    __u8 after = (before & keep) ^ toggle;
    __u32 shift = at & 1 ? 0 : 8;

    return (int)(bpf_skb_store_bytes(skb, tcp + at, &after, 1, 0) |
                 bpf_l4_csum_replace(skb, tcp + TCP_CHECKSUM_OFFSET, bpf_htons(before << shift),
                                     bpf_htons(after << shift), sizeof(__be16)));
}

ALWAYS_INLINE int flip_at(struct __sk_buff *skb, __u32 tcp, __u32 at)
{
    return patch_byte(skb, tcp, at, 0xff, TOP_BIT >> 24);
}

ALWAYS_INLINE int clamp_mss(struct __sk_buff *skb, __u32 tcp, __u32 at, __u32 limit)
{
    __be16 mss;

    if (bpf_skb_load_bytes(skb, tcp + at, &mss, sizeof(mss)))
        return -1;
    if (bpf_ntohs(mss) <= limit)
        return 0;
    return patch_byte(skb, tcp, at, 0, limit >> 8) | patch_byte(skb, tcp, at + 1, 0, limit & 0xff);
}

ALWAYS_INLINE int edit_option(struct __sk_buff *skb, __u32 tcp, __u32 at, const __u8 option[2],
                              __u32 edits)
{
    __u32 kind = option[0];
    __u32 size = option[1];
    int failed = 0;

    if (kind == OPTION_TIMESTAMP && size == TIMESTAMP_OPTION_SIZE) {
        if (edits & (EDIT_FLIP_VALUE | EDIT_FLIP_ECHO))
            failed = flip_at(skb, tcp,
                             at + (edits & EDIT_FLIP_VALUE ? TIMESTAMP_VALUE : TIMESTAMP_ECHO));
    } else if (kind == OPTION_SACK && edits & EDIT_FLIP_SACK) {
        for (__u32 edge = 0; edge < SACK_EDGES_MAX && edge * 4 + 6 <= size; edge++)
            failed |= flip_at(skb, tcp, at + 2 + edge * 4);
    } else if (!(edits & EDIT_HANDSHAKE)) {
        return 0;
    } else if (kind == OPTION_MSS && size == MSS_OPTION_SIZE) {
        failed = clamp_mss(skb, tcp, at + 2, edits & EDIT_MSS_MASK);
    } else if (kind == OPTION_MPTCP || kind == OPTION_FAST_OPEN || kind == OPTION_EXPERIMENT) {
        for (__u32 i = 0; i < TCP_OPTIONS_MAX && i < size; i++)
            failed |= patch_byte(skb, tcp, at + i, 0, OPTION_NOP);
    }
    return failed;
}

/* Returns where the following option starts, or -1.  */
VERIFIED_ONCE(int edit_next_option(struct __sk_buff *skb, __u32 tcp, __u32 at, __u32 end,
                                   __u32 edits))
{
    __u8 option[2];

    if (bpf_skb_load_bytes(skb, tcp + at, option, sizeof(option)))
        return -1;

    __u32 step = tcp_option_step(option, end - at);

    if (!step)
        return (int)end;
    return edit_option(skb, tcp, at, option, edits) ? -1 : (int)(at + step);
}

VERIFIED_ONCE(int edit_options(struct __sk_buff *skb, __u32 tcp, __u32 end, __u32 edits))
{
    int at = sizeof(struct tcp_header);

    for (__u32 step = 0; step < TCP_OPTIONS_MAX && at >= 0 && (__u32)at + 2 <= end; step++)
        at = edit_next_option(skb, tcp, at, end, edits);
    return at < 0;
}

/*
 * Spares the walk for Linux's own SYN and SYN-ACK, which need no edit if their MSS fits: MSS, SACK
 * permitted, timestamps, a NOP and the window scale.
 */
ALWAYS_INLINE bool is_usual_handshake(struct __sk_buff *skb, const struct packet *packet, __u32 mss)
{
    const __u32 size = 20;
    const __be32 *words =
        header_in_place(skb, packet->transport_offset + sizeof(packet->tcp), size);

    return words && tcp_header_size(&packet->tcp) == sizeof(packet->tcp) + size &&
           bpf_ntohl(words[0]) - 0x02040000 <= mss && words[1] == bpf_htonl(0x0402080a) &&
           bpf_ntohl(words[4]) >> 8 == 0x010303;
}

ALWAYS_INLINE bool translate_options(struct __sk_buff *skb, const struct packet *packet,
                                     const struct flow_plan *plan, bool from_client)
{
    __u32 edits = packet->tcp.flags & FLAG_SYN && !is_usual_handshake(skb, packet, plan->mss)
                      ? EDIT_HANDSHAKE | plan->mss
                      : 0;

    if (plan->flips & FLIP_TIMESTAMP)
        edits |= from_client ? EDIT_FLIP_VALUE : EDIT_FLIP_ECHO;
    if (plan->flips & FLIP_SEQUENCE && !from_client)
        edits |= EDIT_FLIP_SACK;
    return !edits || packet->fragment == LATER_FRAGMENT ||
           !edit_options(skb, packet->transport_offset, tcp_header_size(&packet->tcp), edits);
}
