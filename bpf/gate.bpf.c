/*
 * The gate: two programs on each listening socket, after the host's firewall. They do not always
 * run in pairs, so the first only reads the counts and the second takes the places.
 */
#include "lib/admission.h"
#include "lib/metadata.h"
#include "lib/report.h"

#define FILTER_PASS ((int)0xffffffff)
#define FILTER_DROP 0

struct headers {
    union ip_header ip;
    struct tuple tuple;
    struct tcp_header tcp;
    bool ipv6;
} __attribute__((aligned(8)));

/* An empty IPv4 datagram is shorter than an IPv6 header. */
ALWAYS_INLINE bool read_ip_header(void *context, union ip_header *ip)
{
    return !bpf_skb_load_bytes_relative(context, 0, ip, sizeof(*ip), BPF_HDR_START_NET) ||
           !bpf_skb_load_bytes_relative(context, 0, ip, sizeof(ip->v4), BPF_HDR_START_NET);
}

/* Both hooks start their data at the transport header. */
ALWAYS_INLINE bool parse_headers(void *context, bool udp, struct headers *headers)
{
    if (bpf_skb_load_bytes(context, 0, &headers->tcp,
                           udp ? UDP_HEADER_SIZE : sizeof(headers->tcp)) ||
        !read_ip_header(context, &headers->ip))
        return false;
    headers->ipv6 = headers->ip.v4.version_and_words >> 4 == 6;
    headers->tuple.protocol = udp ? IPPROTO_UDP : IPPROTO_TCP;
    tuple_set_addresses(&headers->tuple, &headers->ip, headers->ipv6);
    tuple_set_ports(&headers->tuple, &headers->tcp);
    /* When nftables' socket match runs the program, the data starts at the IP header instead. */
    return *(const __be32 *)&headers->tcp != headers->ip.v6.first_word ||
           headers->tcp.seq != *((const __be32 *)&headers->ip + 1);
}

ALWAYS_INLINE const struct listener_state *listener_for(const struct headers *headers)
{
    struct endpoint key = {headers->tuple.local, headers->tuple.local_port,
                           headers->tuple.protocol == IPPROTO_UDP};
    const struct listener_state *listener = bpf_map_lookup_elem(&listeners, &key);

    if (listener)
        return listener;
    key.address = headers->ipv6 ? (struct address){{}} : address_from_ipv4(0);
    return bpf_map_lookup_elem(&listeners, &key);
}

/* SK_DROP here means "no such listener", which the kernel answers with a reset or an ICMP error. */
PROGRAM("sk_reuseport", int penstock_refuse(struct sk_reuseport_md *context))
{
    bool udp = context->ip_protocol == IPPROTO_UDP;
    struct headers headers = {};

    if (!parse_headers(context, udp, &headers))
        return SK_PASS;

    const struct listener_state *listener = listener_for(&headers);
    struct service_state *service = listener ? entry_at(&services, listener->service) : NULL;

    if (!listener || !service)
        return SK_PASS;
    if (udp || tcp_opens(&headers.tcp)) {
        enum refusal refusal = judge(listener->service, service, &headers.tuple.remote);
        const struct flow *flow =
            refusal == ADMITTED ? NULL
                                : bpf_map_lookup_elem(flows_for(&headers.tuple), &headers.tuple);

        if (refusal != ADMITTED && (!flow || flow_has_ended(flow->state))) {
            count_refusal(service, refusal);
            return SK_DROP;
        }
    }

    __u32 socket = listener->socket;

    bpf_sk_select_reuseport(context, &sockets, &socket, 0);
    return SK_PASS;
}

/* The listener answers the SYN, and the daemon takes a place once the handshake is complete. */
ALWAYS_INLINE int pass_unticketed(struct service_state *service, enum relay_reason relay_reason)
{
    __sync_fetch_and_add(&service->unticketed_syns, 1);
    service->unticketed_because = relay_reason;
    return FILTER_PASS;
}

ALWAYS_INLINE void fill_arrival(struct __sk_buff *skb, const struct headers *headers,
                                const struct listener_state *listener,
                                enum relay_reason relay_reason, struct arrival *arrival)
{
    const struct syn_metadata *metadata = syn_metadata_find(&headers->tuple, headers->tcp.seq);
    __u64 size = tcp_header_size(&headers->tcp);

    arrival->service = listener->service;
    arrival->heavy = listener->heavy;
    arrival->cpu = bpf_get_smp_processor_id();
    arrival->time_ns = bpf_ktime_get_ns();
    arrival->relay_reason = relay_reason != NO_RELAY_REASON ? relay_reason
                            : metadata                      ? metadata->relay_reason
                                                            : RELAY_REASON_INDIRECT;
    barrier_var(size); /* Or clang checks the unscaled field, and the verifier loses the bound. */
    if (!metadata || size < sizeof(headers->tcp))
        return;
    bpf_skb_load_bytes(skb, 0, &arrival->syn, size);
    arrival->syn.ip_first_word = headers->ip.v6.first_word;
    arrival->syn.ttl = ip_ttl(&headers->ip, headers->ipv6);
    arrival->syn.ifindex = metadata->ifindex;
    __builtin_memcpy(arrival->syn.macs, metadata->macs, sizeof(metadata->macs));
}

/* The flow is inserted first, so that only one of two copies of a SYN goes on to take a place. */
ALWAYS_INLINE int take_ticket(const struct headers *headers, struct service_state *service,
                              struct conductor_state *all, struct report *report)
{
    bool held = report->arrival.relay_reason == NO_RELAY_REASON;
    struct flow flow = {.state = held ? FLOW_HELD : FLOW_LISTENER,
                        .generation = report->generation,
                        .service = report->arrival.service,
                        .isn = bpf_ntohl(headers->tcp.seq)};
    enum refusal refusal;

    if (bpf_map_update_elem(&flows, &headers->tuple, &flow, BPF_NOEXIST)) {
        bpf_ringbuf_discard(report, BPF_RB_NO_WAKEUP);
        if (bpf_map_lookup_elem(&flows, &headers->tuple))
            return FILTER_DROP;
        return pass_unticketed(service, RELAY_REASON_TABLE_FULL);
    }

    enum take take = places_take(&service->places, &all->places, &refusal);

    if (take == TAKE_DONE) {
        report_submit(report, WAKE_URGENT);
        return held ? FILTER_DROP : FILTER_PASS;
    }
    bpf_map_delete_elem(&flows, &headers->tuple);
    if (take == TAKE_CONTENDED || !held) {
        bpf_ringbuf_discard(report, BPF_RB_NO_WAKEUP);
        return pass_unticketed(service, RELAY_REASON_RING_FULL);
    }
    count_refusal(service, refusal);
    report->kind = REPORT_LOST_RACE;
    report_submit(report, WAKE_URGENT);
    return FILTER_DROP;
}

ALWAYS_INLINE int admit(struct __sk_buff *skb, const struct headers *headers)
{
    const struct listener_state *listener = listener_for(headers);
    struct service_state *service = listener ? entry_at(&services, listener->service) : NULL;
    struct conductor_state *all = entry_at(&conductor, 0);

    if (!listener || !service || !all)
        return FILTER_PASS;

    enum relay_reason relay_reason = READ_ONCE(service->relay_reason);

    if (relay_reason == RELAY_REASON_FLOOD)
        return pass_unticketed(service, relay_reason);

    /* Half of the ring buffer is kept for closes, which free what arrivals need. */
    struct report *report =
        reports_backlog() < RING_SIZE / 2
            ? report_begin(REPORT_ARRIVAL, &headers->tuple, 0, bpf_get_prandom_u32())
            : NULL;

    if (!report)
        return pass_unticketed(service, RELAY_REASON_RING_FULL);
    fill_arrival(skb, headers, listener, relay_reason, &report->arrival);
    return take_ticket(headers, service, all, report);
}

PROGRAM("socket", int penstock_admit(struct __sk_buff *skb))
{
    const struct bpf_sock *socket = skb->sk;
    struct headers headers;

    /* Accepted sockets inherit this filter. */
    if (!socket || socket->state != BPF_TCP_LISTEN || !parse_headers(skb, false, &headers))
        return FILTER_PASS;

    const struct flow *flow = bpf_map_lookup_elem(&flows, &headers.tuple);

    /* The listener would reset a client whose packet, for a flow of ours, slipped past tc. */
    if (flow)
        return flow->state == FLOW_LISTENER || flow_has_ended(flow->state) ? FILTER_PASS
                                                                           : FILTER_DROP;
    return tcp_opens(&headers.tcp) ? admit(skb, &headers) : FILTER_PASS;
}
