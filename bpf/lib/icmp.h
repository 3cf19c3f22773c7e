/* An ICMP error about a flow quotes a translated packet. It goes to the end that sent that one. */
#pragma once

#include "lib/flow.h"
#include "lib/nat.h"
#include "lib/redirect.h"
#include "lib/report.h"

#define ICMP_UNREACHABLE 3
#define ICMP_NEEDS_FRAGMENTATION 4 /* a code of the above */
#define ICMP_TIME_EXCEEDED 11
#define ICMP_PARAMETER_PROBLEM 12
#define ICMP6_UNREACHABLE 1
#define ICMP6_PARAMETER_PROBLEM 4

/* A router need quote no more of a segment than its ports and sequence number. */
#define QUOTED_SIZE __builtin_offsetof(struct tcp_header, ack)

struct icmp_header {
    __u8 type;
    __u8 code;
    __u16 checksum;
    __be32 detail;
};

/* A second descriptor does not fit on the stack. */
MAP(quotations, PERCPU_ARRAY, __u32, struct packet, 1, 0);

ALWAYS_INLINE bool icmp_is_error(const struct icmp_header *icmp, bool ipv6)
{
    if (ipv6)
        return icmp->type >= ICMP6_UNREACHABLE && icmp->type <= ICMP6_PARAMETER_PROBLEM;
    return icmp->type == ICMP_UNREACHABLE || icmp->type == ICMP_TIME_EXCEEDED ||
           icmp->type == ICMP_PARAMETER_PROBLEM;
}

ALWAYS_INLINE bool icmp_is_unreachable(const struct icmp_header *icmp, bool ipv6)
{
    if (ipv6)
        return icmp->type == ICMP6_UNREACHABLE;
    return icmp->type == ICMP_UNREACHABLE && icmp->code != ICMP_NEEDS_FRAGMENTATION;
}

/* Turns the quoted packet back into the one that the remote end of `to` sent. */
ALWAYS_INLINE bool rewrite_quoted(struct __sk_buff *skb, struct packet *quoted,
                                  const struct tuple *to, bool flip, __u64 *icmp_change)
{
    bool udp = quoted->tuple.protocol == IPPROTO_UDP;
    __u32 checksum_offset =
        quoted->transport_offset + (udp ? UDP_CHECKSUM_OFFSET : TCP_CHECKSUM_OFFSET);
    __u64 header = set_ports(&quoted->tcp, to->remote_port, to->local_port);
    __s64 addresses = rewrite_ip(skb, quoted, &to->remote, &to->local, 0);
    __u16 before;

    if (flip)
        header += flip_number(&quoted->tcp.seq);
    if (addresses < 0 ||
        bpf_skb_store_bytes(skb, quoted->transport_offset, &quoted->tcp, QUOTED_SIZE, 0))
        return false;
    /* An IPv4 header's own checksum has balanced its addresses. */
    *icmp_change = header + (quoted->ipv6 ? addresses : 0);
    if (bpf_skb_load_bytes(skb, checksum_offset, &before, sizeof(before)) || (udp && !before))
        return true;

    __u16 after = checksum_after(before, header + addresses);

    *icmp_change += word_change(before, after);
    return !bpf_skb_store_bytes(skb, checksum_offset, &after, sizeof(after), 0);
}

ALWAYS_INLINE bool rewrite_error(struct __sk_buff *skb, struct packet *outer, struct packet *quoted,
                                 const struct tuple *to, bool flip)
{
    __u32 checksum = outer->transport_offset + __builtin_offsetof(struct icmp_header, checksum);
    __s64 addresses = rewrite_ip(skb, outer, &to->local, &to->remote, 1);
    __u64 body;

    return addresses >= 0 && rewrite_quoted(skb, quoted, to, flip, &body) &&
           fix_checksum(skb, checksum, body, 0) &&
           (!outer->ipv6 || fix_checksum(skb, checksum, addresses, BPF_F_PSEUDO_HDR));
}

VERIFIED_ONCE(int forward_icmp(struct __sk_buff *skb, struct packet *outer))
{
    struct icmp_header icmp;
    struct packet *quoted = entry_at(&quotations, 0);

    if (!quoted || !outer || outer->fragment != WHOLE ||
        bpf_skb_load_bytes(skb, outer->transport_offset, &icmp, sizeof(icmp)) ||
        !icmp_is_error(&icmp, outer->ipv6) ||
        !parse_ip(skb, outer->transport_offset + sizeof(icmp), outer->ipv6, quoted) ||
        (quoted->tuple.protocol != IPPROTO_TCP && quoted->tuple.protocol != IPPROTO_UDP) ||
        quoted->fragment == LATER_FRAGMENT ||
        !address_equal(&quoted->tuple.remote, &outer->tuple.local) ||
        bpf_skb_load_bytes(skb, quoted->transport_offset, &quoted->tcp, QUOTED_SIZE))
        return TC_ACT_UNSPEC;

    /* This host sent the quoted packet, so its flow has the reverse tuple. */
    struct tuple *tuple = &quoted->tuple;

    tuple->remote = tuple->local;
    tuple->local = outer->tuple.local;
    tuple->remote_port = quoted->tcp.destination_port;
    tuple->local_port = quoted->tcp.source_port;

    bool udp = tuple->protocol == IPPROTO_UDP;
    __u32 role = role_of(tuple->local_port);
    struct match match = match_in(flows_for(tuple), returns_for(tuple), tuple,
                                  role & (udp ? PORT_LISTEN_UDP : PORT_LISTEN), role & PORT_SOURCE);
    struct flow *flow = match.flow;

    if (!flow || !arrived_plausibly(skb, flow, !match.path))
        return TC_ACT_UNSPEC;
    if (match.path && flow->state == FLOW_CONNECTING && icmp_is_unreachable(&icmp, outer->ipv6)) {
        struct answer refusal = {.ack = bpf_ntohl(quoted->tcp.seq) + 1,
                                 .flags = FLAG_RST | FLAG_ACK};

        report_answer(tuple, match.path, &refusal);
        return TC_ACT_SHOT;
    }
    if (!flow_is_live(flow->state))
        return TC_ACT_UNSPEC;

    const struct tuple *to = match_receiver(&match);

    if (udp && match.path && icmp_is_unreachable(&icmp, outer->ipv6) &&
        flow_end(flow, to, FLOW_OPEN, FLOW_BACKEND_RESET))
        report_flow(REPORT_CLOSED, to, flow);
    if (!rewrite_error(skb, outer, quoted, to, match.path && flow->plan.flips & FLIP_SEQUENCE))
        return TC_ACT_SHOT;
    return redirect(skb, outer, match_hop(&match), &to->remote);
}
