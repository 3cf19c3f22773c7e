/* Translates and redirects UDP datagrams and their fragments. */
#pragma once

#include "lib/nat.h"
#include "lib/redirect.h"
#include "lib/udp_track.h"

/* How long a datagram's fragments may be apart: about two seconds. */
#define FRAGMENT_TIMEOUT_TICKS 2048

/* IPv4's 16-bit IDs from many senders would collide behind one address, so they are renumbered. */
ALWAYS_INLINE __u32 new_fragment_id(const struct packet *packet)
{
    struct doorbell *bell = entry_at(&doorbell, 0);

    return bell && !packet->ipv6 ? __sync_fetch_and_add(&bell->fragment_id, 1) & 0xffff
                                 : packet->fragment_id;
}

/*
 * The first fragment saves its route for the others. One that arrives before it finds none and goes
 * to the host, and then so must the rest. Returns whether the fragment may be forwarded.
 */
OUT_OF_LINE bool datagram_route_find(const struct packet *packet, struct datagram_route *route)
{
    struct tuple key = fragment_key(packet);
    const struct datagram_route *saved = bpf_map_lookup_elem(&trails, &key);

    route->saved_at = coarse_ticks();
    if (saved && route->saved_at - saved->saved_at > FRAGMENT_TIMEOUT_TICKS)
        saved = NULL;
    if (packet->fragment == FIRST_FRAGMENT)
        return !saved || !saved->out_of_order;
    if (saved) {
        *route = *saved;
        return route->hop;
    }
    route->out_of_order = true;
    bpf_map_update_elem(&trails, &key, route, BPF_ANY);
    return false;
}

OUT_OF_LINE void datagram_route_save(const struct packet *packet, struct datagram_route *route)
{
    struct tuple key = fragment_key(packet);

    route->fragment_id = route->hop ? new_fragment_id(packet) : 0;
    bpf_map_update_elem(&trails, &key, route, BPF_ANY);
}

ALWAYS_INLINE bool rewrite_datagram(struct __sk_buff *skb, struct packet *packet,
                                    const struct datagram_route *route)
{
    const struct tuple *to = &route->to;
    __u32 checksum = packet->transport_offset + UDP_CHECKSUM_OFFSET;
    struct ipv4_header *ip = &packet->ip.v4;

    if (packet->fragment != WHOLE && !packet->ipv6) {
        ip->checksum = checksum_after(ip->checksum, word_change(ip->id, route->fragment_id));
        ip->id = (__be16)route->fragment_id;
    }

    __s64 addresses = rewrite_ip(skb, packet, &to->local, &to->remote, 1);

    if (addresses < 0 || packet->fragment == LATER_FRAGMENT)
        return addresses >= 0;

    __u64 header = set_ports(&packet->tcp, to->local_port, to->remote_port);

    return store_header(skb, packet->transport_offset, &packet->tcp, PORTS_SIZE) &&
           fix_transport_checksum(skb, checksum, bpf_htons(bpf_ntohl(packet->tcp.seq) & 0xffff),
                                  addresses, header, BPF_F_MARK_MANGLED_0);
}

/* `room` must be a constant, as the size of a record in the ring buffer is. */
ALWAYS_INLINE void report_oversize_within(struct __sk_buff *skb, const struct packet *packet,
                                          const struct datagram_route *route, __u64 size,
                                          __u32 room)
{
    struct report *report = bpf_ringbuf_reserve(&reports, sizeof(*report) + room, 0);

    if (!report)
        return;
    report->kind = REPORT_OVERSIZE;
    report->tuple = route->to;
    report->oversize =
        (struct oversize){.size = size,
                          .segment_size = skb->gso_size,
                          .offset = packet->fragment_offset,
                          .more = packet->fragment != WHOLE && !packet->last_fragment_offset,
                          .id = route->fragment_id,
                          .ip_first_word = packet->ip.v6.first_word,
                          .ttl = ip_ttl(&packet->ip, packet->ipv6)};
    if (load_bounded(skb, packet->transport_offset, report + 1, size, room))
        report_submit(report, WAKE_URGENT);
    else
        bpf_ringbuf_discard(report, BPF_RB_NO_WAKEUP);
}

/* A redirect cannot fragment, so the daemon does. Most of the ring is kept for connections. */
OUT_OF_LINE void report_oversize(struct __sk_buff *skb, const struct packet *packet,
                                 const struct datagram_route *route)
{
    __u32 size = packet->transport_size;

    if (reports_backlog() > RING_SIZE / 4)
        return;
    if (size <= 2048)
        report_oversize_within(skb, packet, route, size, 2048);
    else if (size <= 9216)
        report_oversize_within(skb, packet, route, size, 9216);
    else
        report_oversize_within(skb, packet, route, size, DATAGRAM_MAX);
}

ALWAYS_INLINE bool read_datagram(struct __sk_buff *skb, struct packet *packet)
{
    if (packet->transport_size < UDP_HEADER_SIZE ||
        !load_header(skb, packet->transport_offset, &packet->tcp, UDP_HEADER_SIZE))
        return false;
    tuple_set_ports(&packet->tuple, &packet->tcp);
    return udp_length(&packet->tcp) >= UDP_HEADER_SIZE &&
           (packet->fragment != WHOLE || udp_length(&packet->tcp) == packet->transport_size);
}

VERIFIED_ONCE(int forward_datagram(struct __sk_buff *skb, struct packet *packet))
{
    struct datagram_route route;
    __u32 role = 0;

    if (!packet)
        return TC_ACT_UNSPEC;
    if (packet->fragment != LATER_FRAGMENT && read_datagram(skb, packet))
        role = role_of(packet->tuple.local_port) & (PORT_LISTEN_UDP | PORT_SOURCE);
    if ((!role && packet->fragment == WHOLE) ||
        packet->transport_size > skb->len - packet->transport_offset)
        return TC_ACT_UNSPEC;
    __builtin_memset(&route, 0, sizeof(route));

    bool forwarded = packet->fragment == WHOLE || datagram_route_find(packet, &route);

    if (forwarded && packet->fragment != LATER_FRAGMENT)
        forwarded = role && track_datagram(skb, packet, role, &route);
    if (packet->fragment == FIRST_FRAGMENT)
        datagram_route_save(packet, &route);
    if (!forwarded)
        return TC_ACT_UNSPEC;
    if (!rewrite_datagram(skb, packet, &route))
        return TC_ACT_SHOT;
    if (fits_hop(skb, packet, route.hop,
                 skb->gso_size ? skb->gso_size + UDP_HEADER_SIZE : packet->transport_size))
        return redirect(skb, packet, route.hop, &route.to.remote);
    report_oversize(skb, packet, &route);
    return TC_ACT_SHOT;
}
