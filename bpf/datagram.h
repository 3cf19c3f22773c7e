/* The forwarder's part in UDP. */
#pragma once

#include "match.h"
#include "rewrite.h"
#include "session.h"

/* So long may a datagram's fragments be apart: about two seconds. */
#define TRAIL_TICKS 2048

ALWAYS_INLINE __u32 datagram_count(const struct __sk_buff *skb)
{
    return skb->gso_size && skb->gso_segs ? skb->gso_segs : 1;
}

/* Shows the daemon that this tuple reaches tc as it reaches the listener. */
OUT_OF_LINE void glimpse_record(struct __sk_buff *skb, const struct packet *packet)
{
    struct bpf_xfrm_state decrypted_by;
    __u64 tag = glimpse_tag(&packet->tuple);
    __u32 now = coarse_ticks();
    struct glimpse_entry *entry = glimpse_entry_for(tag, now);

    if (!entry)
        return;
    if (entry->tag != tag)
        *entry = (struct glimpse_entry){.tag = tag};
    entry->seen = now;
    entry->metadata.ifindex = skb->ifindex;
    entry->metadata.ip_first_word = packet->ip.v6.first_word;
    entry->metadata.ttl = packet->ipv6 ? packet->ip.v6.hop_limit : packet->ip.v4.ttl;
    entry->metadata.relay_reason =
        bpf_skb_get_xfrm_state(skb, 0, &decrypted_by, sizeof(decrypted_by), 0) ? NO_RELAY_REASON
                                                                               : RELAY_REASON_IPSEC;
    __sync_fetch_and_add(&entry->metadata.datagrams, datagram_count(skb));
}

/* Whether the forwarder carries the datagram, and if so, where to. */
OUT_OF_LINE bool track_datagram(struct __sk_buff *skb, const struct packet *packet, __u32 role,
                                struct trail *trail)
{
    struct match match = match_session(packet->tuple, role);
    struct flow *flow = match.flow;
    __u32 count = datagram_count(skb);
    __u32 size = packet->fragment == WHOLE ? packet->transport_size : udp_length(&packet->tcp);

    if (!flow || flow_has_ended(READ_ONCE(flow->state))) {
        if (!match.path && role & PORT_LISTEN_UDP)
            glimpse_record(skb, packet);
        return false;
    }
    if (!match.path && !session_is_offloaded(flow, count))
        return false;
    if (flow->state != FLOW_OPEN || !arrived_plausibly(skb, flow, !match.path))
        return false;
    if (!match.path && !session_owe(flow, count)) {
        glimpse_record(skb, packet);
        return false;
    }
    session_note(flow, !match.path, size - UDP_HEADER_SIZE, coarse_ticks());
    trail->to = match.path ? match.path->client : flow->plan.back;
    trail->hop = match.path ? flow->client.hop : flow->backend.hop;
    if (match.path && session_settle(flow, (__s32)count) &&
        flow_end(flow, &trail->to, FLOW_OPEN, FLOW_FINISHED))
        report_flow(REPORT_CLOSED, &trail->to, flow);
    return true;
}

/* Sixteen bits of many senders would collide once they share an address. */
ALWAYS_INLINE __u32 new_fragment_id(const struct packet *packet)
{
    struct doorbell *bell = entry_at(&doorbell, 0);

    return bell && !packet->ipv6 ? __sync_fetch_and_add(&bell->fragment_id, 1) & 0xffff
                                 : packet->fragment_id;
}

/*
 * The first fragment leaves a trail for the others. One that comes ahead of it finds none and goes
 * to the host, and then so must the rest. Returns whether the fragment may be forwarded.
 */
OUT_OF_LINE bool find_trail(const struct packet *packet, struct trail *trail)
{
    struct tuple key = fragment_key(packet);
    const struct trail *left = bpf_map_lookup_elem(&trails, &key);

    trail->left_at = coarse_ticks();
    if (left && trail->left_at - left->left_at > TRAIL_TICKS)
        left = NULL;
    if (packet->fragment == FIRST_FRAGMENT)
        return !left || !left->out_of_order;
    if (left) {
        *trail = *left;
        return trail->hop;
    }
    trail->out_of_order = true;
    bpf_map_update_elem(&trails, &key, trail, BPF_ANY);
    return false;
}

OUT_OF_LINE void leave_trail(const struct packet *packet, struct trail *trail)
{
    struct tuple key = fragment_key(packet);

    trail->fragment_id = trail->hop ? new_fragment_id(packet) : 0;
    bpf_map_update_elem(&trails, &key, trail, BPF_ANY);
}

ALWAYS_INLINE bool rewrite_datagram(struct __sk_buff *skb, struct packet *packet,
                                    const struct trail *trail)
{
    const struct tuple *to = &trail->to;
    __u32 checksum = packet->transport_offset + UDP_CHECKSUM_OFFSET;
    struct ipv4_header *ip = &packet->ip.v4;

    if (packet->fragment != WHOLE && !packet->ipv6) {
        ip->checksum = checksum_after(ip->checksum, word_change(ip->id, trail->fragment_id));
        ip->id = (__be16)trail->fragment_id;
    }

    __s64 addresses = rewrite_ip(skb, packet, &to->local, &to->remote, 1);

    if (addresses < 0 || packet->fragment == LATER_FRAGMENT)
        return addresses >= 0;

    __u64 header = set_ports(&packet->tcp, to->local_port, to->remote_port);

    return store_header(skb, packet->transport_offset, &packet->tcp, PORTS_SIZE) &&
           fix_transport_checksum(skb, checksum, bpf_htons(bpf_ntohl(packet->tcp.seq) & 0xffff),
                                  addresses, header, BPF_F_MARK_MANGLED_0);
}

/* A record's size must be a constant. */
ALWAYS_INLINE void report_oversize_within(struct __sk_buff *skb, const struct packet *packet,
                                          const struct trail *trail, __u64 size, __u32 room)
{
    struct report *report = bpf_ringbuf_reserve(&reports, sizeof(*report) + room, 0);

    if (!report)
        return;
    report->kind = REPORT_OVERSIZE;
    report->tuple = trail->to;
    report->oversize =
        (struct oversize){.size = size,
                          .segment_size = skb->gso_size,
                          .offset = packet->fragment_offset,
                          .more = packet->fragment != WHOLE && !packet->last_fragment_offset,
                          .id = trail->fragment_id,
                          .ip_first_word = packet->ip.v6.first_word,
                          .ttl = packet->ipv6 ? packet->ip.v6.hop_limit : packet->ip.v4.ttl};

    /* Linux 6.1 learns nothing from a comparison with 0. */
    __u64 last = size - 1;

    barrier_var(last);
    if (last < room && !bpf_skb_load_bytes(skb, packet->transport_offset, report + 1, last + 1))
        report_submit(report, WAKE_URGENT);
    else
        bpf_ringbuf_discard(report, BPF_RB_NO_WAKEUP);
}

/* A redirect cannot fragment, so the daemon does. It leaves most of the ring to connections. */
OUT_OF_LINE void report_oversize(struct __sk_buff *skb, const struct packet *packet,
                                 const struct trail *trail)
{
    __u32 size = packet->transport_size;

    if (ring_backlog() > RING_SIZE / 4)
        return;
    if (size <= 2048)
        report_oversize_within(skb, packet, trail, size, 2048);
    else if (size <= 9216)
        report_oversize_within(skb, packet, trail, size, 9216);
    else
        report_oversize_within(skb, packet, trail, size, DATAGRAM_MAX);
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
    struct trail trail;
    __u32 role = 0;

    if (!packet)
        return TC_ACT_UNSPEC;
    if (packet->fragment != LATER_FRAGMENT && read_datagram(skb, packet))
        role = role_of(packet->tuple.local_port) & (PORT_LISTEN_UDP | PORT_SOURCE);
    if ((!role && packet->fragment == WHOLE) ||
        packet->transport_size > skb->len - packet->transport_offset)
        return TC_ACT_UNSPEC;
    __builtin_memset(&trail, 0, sizeof(trail));

    bool carried = packet->fragment == WHOLE || find_trail(packet, &trail);

    if (carried && packet->fragment != LATER_FRAGMENT)
        carried = role && track_datagram(skb, packet, role, &trail);
    if (packet->fragment == FIRST_FRAGMENT)
        leave_trail(packet, &trail);
    if (!carried)
        return TC_ACT_UNSPEC;
    if (!rewrite_datagram(skb, packet, &trail))
        return TC_ACT_SHOT;
    if (fits_hop(skb, packet, trail.hop,
                 skb->gso_size ? skb->gso_size + UDP_HEADER_SIZE : packet->transport_size))
        return deliver(skb, packet, trail.hop, &trail.to.remote);
    report_oversize(skb, packet, &trail);
    return TC_ACT_SHOT;
}
