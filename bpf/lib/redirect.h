/* Sends a translated packet to its next hop. */
#pragma once

#include <linux/pkt_cls.h>

#include "lib/parse.h"

#define SMALLEST_MTU 576
#define IPV4_DESTINATION_OFFSET (ETH_HLEN + __builtin_offsetof(struct ipv4_header, destination))

/*
 * A packet from one of the host's addresses to another is a martian unless it carries an output
 * route. bpf_redirect_neigh() attaches one, but on the loopback device it finds a local IPv4 route
 * only for 127/8. So the packet crosses that device addressed to 127.0.0.1, with this tc_index and
 * its real destination in the priority.
 */
#define TC_INDEX_READDRESSED 0x5053

/*
 * A local socket's packet carries the conntrack entry of its tuple before translation, and the
 * firewall would judge it by that. A redirect to ingress removes the entry, but the route too. So
 * a packet between two local sockets is first redirected to ingress with this tc_index.
 */
#define TC_INDEX_UNTRACKED 0x5054

ALWAYS_INLINE int redirect_to_host(struct __sk_buff *skb, bool ipv6, const struct address *to)
{
    __be32 loopback = bpf_htonl(INADDR_LOOPBACK);

    if (!ipv6 && to->word[3] != loopback) {
        if (bpf_skb_store_bytes(skb, IPV4_DESTINATION_OFFSET, &loopback, sizeof(loopback), 0))
            return TC_ACT_SHOT;
        skb->tc_index = TC_INDEX_READDRESSED;
        skb->priority = to->word[3];
    }
    return (int)bpf_redirect_neigh(LOOPBACK_IFINDEX, NULL, 0, 0);
}

ALWAYS_INLINE int redirect_untracked(struct __sk_buff *skb)
{
    struct address to = {{}};

    skb->tc_index = 0;
    bpf_skb_load_bytes(skb, IPV4_DESTINATION_OFFSET, &to.word[3], sizeof(to.word[3]));
    return redirect_to_host(skb, skb->protocol == bpf_htons(ETH_P_IPV6), &to);
}

ALWAYS_INLINE void restore_destination(struct __sk_buff *skb)
{
    __be32 destination = skb->priority;

    bpf_skb_store_bytes(skb, IPV4_DESTINATION_OFFSET, &destination, sizeof(destination), 0);
    skb->tc_index = 0;
    skb->priority = 0;
}

ALWAYS_INLINE int redirect_to_neighbour(const struct next_hop *hop, const struct address *to)
{
    struct address next = address_is_any(&hop->gateway) ? *to : hop->gateway;
    struct bpf_redir_neigh neighbour = {.nh_family = FAMILY_IPV6};

    __builtin_memcpy(neighbour.ipv6_nh, &next, sizeof(next));
    if (address_is_ipv4(&next)) {
        neighbour.nh_family = FAMILY_IPV4;
        neighbour.ipv4_nh = next.word[3];
    }
    return (int)bpf_redirect_neigh(hop->ifindex, &neighbour, sizeof(neighbour), 0);
}

/* A redirect silently drops a packet above the MTU. `payload` is what follows the IP header. */
ALWAYS_INLINE bool fits_hop(struct __sk_buff *skb, const struct packet *packet, __u32 hop_index,
                            __u32 payload)
{
    __u32 size = packet->transport_offset - packet->ip_offset + payload;
    const struct next_hop *hop = size > SMALLEST_MTU ? entry_at(&hops, hop_index) : NULL;
    __u32 mtu = 0;

    return !hop || bpf_check_mtu(skb, hop->ifindex, &mtu, 0, 0) < 0 || size <= mtu;
}

ALWAYS_INLINE int redirect(struct __sk_buff *skb, const struct packet *packet, __u32 hop_index,
                           const struct address *to)
{
    const struct next_hop *hop = entry_at(&hops, hop_index);

    if (!hop || hop->kind == HOP_NONE)
        return TC_ACT_SHOT;
    if (hop->kind == HOP_RAW_IP)
        return (int)bpf_redirect(hop->ifindex, 0);
    if (hop->kind == HOP_LOCAL && packet->origin == FROM_LOOPBACK) {
        skb->tc_index = TC_INDEX_UNTRACKED;
        return (int)bpf_redirect(LOOPBACK_IFINDEX, BPF_F_INGRESS);
    }
    /* bpf_redirect_neigh() replaces an Ethernet header, and drops a packet that has none. */
    if (packet->ip_offset == 0 && bpf_skb_change_head(skb, ETH_HLEN, 0))
        return TC_ACT_SHOT;
    if (hop->kind == HOP_LOCAL)
        return redirect_to_host(skb, packet->ipv6, to);
    return redirect_to_neighbour(hop, to);
}
