/* The forwarder: tc ingress on every device. It translates and redirects the kernel lane. */
#include <linux/if_packet.h>

#include "lib/chime.h"
#include "lib/icmp.h"
#include "lib/metadata.h"
#include "lib/option_edit.h"
#include "lib/tcp_track.h"
#include "lib/udp_forward.h"

#define VLAN_ID_MASK 0xfff

ALWAYS_INLINE int translate(struct __sk_buff *skb, struct packet *packet, const struct match *match)
{
    const struct flow_plan *plan = &match->flow->plan;
    const struct tuple *to = match_receiver(match);

    if (!rewrite_segment(skb, packet, to, plan->flips, !match->path) ||
        !translate_options(skb, packet, plan, !match->path))
        return TC_ACT_SHOT;
    return redirect(skb, packet, match_hop(match), &to->remote);
}

/*
 * The handshake's MSS fits both routes, but a route or an MTU may change later, and a redirect
 * would then lose every full segment in silence. The daemon sends both ends an ICMP error.
 */
ALWAYS_INLINE void check_mtu(struct __sk_buff *skb, const struct packet *packet,
                             const struct match *match)
{
    __u32 payload = skb->gso_size ? skb->gso_size : packet_payload_size(packet);

    if (packet->fragment == WHOLE &&
        !fits_hop(skb, packet, match_hop(match), tcp_header_size(&packet->tcp) + payload))
        flow_request_probe(match->flow, match->path ? &match->path->client : &packet->tuple);
}

/* Only the first fragment has the TCP header, so it leaves a copy for the others. */
OUT_OF_LINE bool exchange_fragment_header(struct packet *packet)
{
    struct tuple key = fragment_key(packet);

    if (packet->fragment == FIRST_FRAGMENT)
        return !bpf_map_update_elem(&fragments, &key, &packet->tcp, BPF_ANY);

    const struct tcp_header *first = bpf_map_lookup_elem(&fragments, &key);

    if (!first)
        return false;
    packet->tcp = *first;
    return true;
}

ALWAYS_INLINE bool read_transport(struct __sk_buff *skb, struct packet *packet)
{
    if (packet->fragment != LATER_FRAGMENT &&
        !load_header(skb, packet->transport_offset, &packet->tcp, sizeof(packet->tcp)))
        return false;
    if (packet->fragment != WHOLE && !exchange_fragment_header(packet))
        return false;
    tuple_set_ports(&packet->tuple, &packet->tcp);
    return true;
}

/* Data on its way to a client that has gone is ignored, unless the daemon is absorbing it. */
OUT_OF_LINE void report_backend_segment(struct __sk_buff *skb, const struct packet *packet,
                                        const struct return_path *path, bool with_data)
{
    struct answer answer = {.seq = bpf_ntohl(packet->tcp.seq),
                            .ack = bpf_ntohl(packet->tcp.ack),
                            .timestamp_echo = packet_timestamp(skb, packet, TIMESTAMP_ECHO),
                            .flags = packet->tcp.flags,
                            .size = packet_payload_size(packet)};

    if (with_data || !answer.size || answer.flags & FLAG_RST)
        report_answer(&packet->tuple, path, &answer);
}

/* Only the last fragment shows where the segment ends, and so where its FIN is. */
ALWAYS_INLINE enum action track_later_fragment(const struct packet *packet, struct flow *flow,
                                               bool from_client)
{
    struct segment segment = segment_of(packet, flow, from_client);

    segment.end += packet->last_fragment_offset;
    if (packet->last_fragment_offset &&
        (segment.flags & (FLAG_SYN | FLAG_RST | FLAG_ACK)) == FLAG_ACK)
        track_sequence(flow, from_client ? &flow->client : &flow->backend, &segment, true);
    return ACTION_FORWARD;
}

ALWAYS_INLINE enum action track_segment(struct __sk_buff *skb, const struct packet *packet,
                                        const struct match *match)
{
    struct flow *flow = match->flow;

    if (packet->fragment == LATER_FRAGMENT) {
        if (!flow || flow->state != FLOW_OPEN)
            return ACTION_PASS;
        return arrived_plausibly(skb, flow, !match->path)
                   ? track_later_fragment(packet, flow, !match->path)
                   : ACTION_DROP;
    }
    if (!packet_is_sound(skb, packet))
        return ACTION_PASS;
    if (!flow)
        return match->path ? ACTION_REPORT : ACTION_PASS;
    if (packet->origin == FROM_DAEMON)
        return flow->state == FLOW_CONNECTING && !match->path ? ACTION_FORWARD : ACTION_DROP;
    if (!arrived_plausibly(skb, flow, !match->path))
        return ACTION_DROP;
    return match->path ? track_backend(skb, packet, flow, &match->path->client)
                       : track_client(skb, packet, flow);
}

VERIFIED_ONCE(int forward_segment(struct __sk_buff *skb, struct packet *packet, __u32 role))
{
    if (!packet)
        return TC_ACT_UNSPEC;

    struct match match = match_connection(packet->tuple, role);
    enum action action = track_segment(skb, packet, &match);

    if (action == ACTION_FORWARD && match.flow) {
        check_mtu(skb, packet, &match);
        return translate(skb, packet, &match);
    }
    if (action == ACTION_REPORT && match.path) {
        /* A path without a client is a relay's, whose tuple the host may be using again. */
        bool relayed = !match.path->client.protocol;

        report_backend_segment(skb, packet, match.path,
                               match.flow ? flow_only_client_closed(match.flow) : !relayed);
        return relayed ? TC_ACT_UNSPEC : TC_ACT_SHOT;
    }
    if (action != ACTION_PASS || packet->origin == FROM_DAEMON)
        return TC_ACT_SHOT;
    if (role & PORT_LISTEN && packet->fragment == WHOLE && tcp_opens(&packet->tcp)) {
        syn_metadata_record(skb, packet);
        if (packet->ip_offset == ETH_HLEN)
            chime_if_invited(skb);
    }
    return TC_ACT_UNSPEC;
}

ALWAYS_INLINE bool parse_frame(struct __sk_buff *skb, __u32 link_size, struct packet *packet)
{
    bool ipv6 = skb->protocol == bpf_htons(ETH_P_IPV6);

    return (ipv6 || skb->protocol == bpf_htons(ETH_P_IP)) && parse_ip(skb, link_size, ipv6, packet);
}

ALWAYS_INLINE int forward(struct __sk_buff *skb, __u32 link_size, enum origin origin)
{
    struct packet packet = {.origin = origin};

    if (!parse_frame(skb, link_size, &packet))
        return TC_ACT_UNSPEC;
    if (packet.tuple.protocol == (packet.ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
        return forward_icmp(skb, &packet);
    if (packet.tuple.protocol == IPPROTO_UDP)
        return forward_datagram(skb, &packet);
    if (packet.tuple.protocol != IPPROTO_TCP || !read_transport(skb, &packet))
        return TC_ACT_UNSPEC;

    __u32 role = role_of(packet.tuple.local_port) & (PORT_LISTEN | PORT_SOURCE);

    return role ? forward_segment(skb, &packet, role) : TC_ACT_UNSPEC;
}

OUT_OF_LINE int redirect_injected(struct __sk_buff *skb, enum injection injection, __u32 hop_index)
{
    const struct next_hop *hop = entry_at(&hops, hop_index);
    struct packet packet = {.origin = FROM_DAEMON};

    if (!hop || !parse_frame(skb, ETH_HLEN, &packet))
        return TC_ACT_SHOT;
    if (injection == INJECT_HAND_BACK && hop->kind != HOP_LOCAL)
        return (int)bpf_redirect(hop->ifindex, BPF_F_INGRESS);
    return redirect(skb, &packet, hop_index, &packet.tuple.local);
}

PROGRAM("tc", int penstock_ether(struct __sk_buff *skb))
{
    /* Frames for a VLAN or a macvlan come by again on that device. */
    if (skb->pkt_type != PACKET_HOST || (skb->vlan_present && skb->vlan_tci & VLAN_ID_MASK))
        return TC_ACT_UNSPEC;
    return forward(skb, ETH_HLEN, FROM_DEVICE);
}

PROGRAM("tc", int penstock_raw_ip(struct __sk_buff *skb))
{
    return forward(skb, 0, FROM_DEVICE);
}

PROGRAM("tc", int penstock_lo(struct __sk_buff *skb))
{
    const struct conductor_state *state = entry_at(&conductor, 0);

    if (skb->tc_index == TC_INDEX_UNTRACKED)
        return redirect_untracked(skb);
    if (skb->tc_index == TC_INDEX_READDRESSED)
        restore_destination(skb);

    bool injected = state && skb->priority == state->cookie;
    __u32 mark = skb->mark;

    if (injected)
        skb->mark = skb->priority = 0;
    if (injected && mark >> INJECTION_SHIFT != INJECT_FORWARD)
        return redirect_injected(skb, mark >> INJECTION_SHIFT, mark & INJECTION_HOP_MASK);
    return forward(skb, ETH_HLEN, injected ? FROM_DAEMON : FROM_LOOPBACK);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
