/*
 * Guards: limits on a server's own sockets. No hook can do the job alone.
 *
 *   sk_lookup      has the kernel reset a SYN at a limit, but misses handshakes in flight
 *   cgroup ingress sees the packet that completes a handshake, and takes its places or drops it
 *   sock_ops       sees the connection come into being, and end
 *   sock_release   sees the server close it, even if it is older than the guard
 */
#include "guard_pending.h"
#include "guard_sockets.h"

#define INGRESS_PASS 1
#define INGRESS_DROP 0

/* A firewall rule can have one packet looked up twice, which happens on one CPU and this quickly.
 * Anything else from the same port is a new attempt: a refusal frees the client's port at once. */
#define SAME_PACKET_NS (NS_PER_MS / 10)

/* Stops clang from merging two context loads into one through a computed pointer, which the
 * verifier rejects. */
ALWAYS_INLINE __be32 loaded(__be32 field)
{
    barrier_var(field);
    return field;
}

#define CONTEXT_ADDRESS(context, end)                                                              \
    ((context)->family == FAMILY_IPV4                                                              \
         ? address_from_ipv4(loaded((context)->end##_ip4))                                         \
         : (struct address){{loaded((context)->end##_ip6[0]), loaded((context)->end##_ip6[1]),     \
                             loaded((context)->end##_ip6[2]), loaded((context)->end##_ip6[3])}})

/* For the contexts of sk_lookup and sock_ops, which share these fields' names. */
#define CONTEXT_TUPLE(context, client_port)                                                        \
    ((struct tuple){CONTEXT_ADDRESS(context, remote), CONTEXT_ADDRESS(context, local),             \
                    client_port, bpf_htons((context)->local_port), IPPROTO_TCP})

ALWAYS_INLINE void note_refused_lookup(const struct guard *guard, const struct tuple *tuple,
                                       __u32 verdict)
{
    struct recent_refusal refusal = {bpf_ktime_get_ns(), NO_ACK + bpf_get_smp_processor_id()};
    const struct recent_refusal *last = bpf_map_lookup_elem(&guard_refusals, tuple);

    if (last && last->ack == refusal.ack && last->at + SAME_PACKET_NS > refusal.at)
        return;
    if (verdict < ADMITTED)
        count_refusal(guard->service, verdict);
    /* A refused handshake stays on record while its reset may be on the way. */
    if (!last || last->ack >= NO_ACK || last->at + GUARD_REFUSED_FOR_NS <= refusal.at)
        bpf_map_update_elem(&guard_refusals, tuple, &refusal, BPF_ANY);
}

/* Counts it once, however many of its packets come. Returns the time of the refusal. */
ALWAYS_INLINE __u64 note_refused_handshake(const struct guard *guard, const struct tuple *tuple,
                                           __u32 verdict, __u32 ack)
{
    struct recent_refusal refusal = {bpf_ktime_get_ns(), ack};
    const struct recent_refusal *last = bpf_map_lookup_elem(&guard_refusals, tuple);

    if (verdict < ADMITTED && !(last && last->ack == ack))
        count_refusal(guard->service, verdict);
    WRITE_ONCE(guard->state->handshake_refused_at, refusal.at);
    bpf_map_update_elem(&guard_refusals, tuple, &refusal, BPF_ANY);
    return refusal.at;
}

/* SK_DROP means "no such listener". What passes here is checked again before it counts. */
PROGRAM("sk_lookup", int penstock_screen(struct bpf_sk_lookup *context))
{
    struct guard guard;

    /* A lookup without a device comes from user space, and not from a packet. */
    if (context->protocol != IPPROTO_TCP || !guards_on_port(context->local_port) ||
        !context->ingress_ifindex)
        return SK_PASS;

    struct tuple tuple = CONTEXT_TUPLE(context, context->remote_port);

    if (!guard_find(&tuple, &guard) || guard.state->mode != GUARD_ENFORCING ||
        guard.state->has_unguarded_listener)
        return SK_PASS;
    pending_cancel_own();

    __u32 verdict = guard_check(&guard, &tuple.remote);

    /* With SYN cookies, this may be the first data of a connection whose ACK has just taken the
     * last place on another CPU. */
    if (verdict == ADMITTED ||
        (verdict_is_full(verdict) && (pending_may_free_place(&guard, &tuple) ||
                                      READ_ONCE(guard.state->newest) == guard_client_tag(&tuple))))
        return SK_PASS;
    note_refused_lookup(&guard, &tuple, verdict);
    return SK_DROP;
}

VERIFIED_ONCE(int has_fast_open_option(struct __sk_buff *skb, __u32 tcp, __u32 size))
{
    __u32 at = sizeof(struct tcp_header);
    __u8 option[2];

    for (__u32 i = 0; i < TCP_OPTIONS_MAX; i++) {
        if (at + sizeof(option) > size || bpf_skb_load_bytes(skb, tcp + at, option, sizeof(option)))
            break;
        if (option[0] == OPTION_FAST_OPEN || option[0] == OPTION_EXPERIMENT)
            return true;

        __u32 step = tcp_option_step(option, size - at);

        if (!step)
            break;
        at += step;
    }
    return false;
}

enum segment_kind {
    SEGMENT_OTHER,  /* cannot complete a handshake */
    SEGMENT_ACK,    /* may, and its ACK number lets the daemon reset it */
    SEGMENT_OPAQUE, /* may, but can only be dropped: a Fast Open SYN, or unreadable headers */
};

ALWAYS_INLINE enum segment_kind kind_of(struct __sk_buff *skb, const struct packet *packet)
{
    const struct guard_host *host = entry_at(&guard_host, 0);

    /* A request socket accepts even a SYN-ACK as the last packet of a handshake. */
    if (packet->tcp.flags & FLAG_ACK)
        return packet->tcp.flags & FLAG_RST ? SEGMENT_OTHER : SEGMENT_ACK;
    if (!tcp_opens(&packet->tcp) || !host || !host->fast_open)
        return SEGMENT_OTHER;
    return packet_payload_size(packet) || has_fast_open_option(skb, packet->transport_offset,
                                                               tcp_header_size(&packet->tcp))
               ? SEGMENT_OPAQUE
               : SEGMENT_OTHER;
}

/* A packet whose TCP header cannot be found must not get around the limit. */
OUT_OF_LINE enum segment_kind classify_segment(struct __sk_buff *skb, __u32 port,
                                               struct tuple *tuple, __u32 *ack)
{
    struct packet packet = {};
    bool readable = parse_ip(skb, 0, skb->protocol == bpf_htons(ETH_P_IPV6), &packet) &&
                    packet.tuple.protocol == IPPROTO_TCP &&
                    load_header(skb, packet.transport_offset, &packet.tcp, sizeof(packet.tcp));

    *tuple = (struct tuple){packet.tuple.remote, packet.tuple.local, packet.tcp.source_port,
                            bpf_htons(port), IPPROTO_TCP};
    *ack = bpf_ntohl(packet.tcp.ack);
    return readable ? kind_of(skb, &packet) : SEGMENT_OPAQUE;
}

/* Another CPU may have completed the handshake since this packet was looked up. */
OUT_OF_LINE bool is_connected(struct __sk_buff *skb, const struct tuple *tuple)
{
    __u32 state = socket_state(skb, tuple, !address_is_ipv4(&tuple->local));

    return state && state != BPF_TCP_LISTEN && state != BPF_TCP_NEW_SYN_RECV &&
           state != BPF_TCP_TIME_WAIT;
}

ALWAYS_INLINE int drop_for_reset(const struct __sk_buff *skb, const struct tuple *tuple, __u32 ack,
                                 __u64 refused_at)
{
    struct guard_reset *reset = bpf_ringbuf_reserve(&guard_resets, sizeof(*reset), 0);

    if (reset) {
        *reset = (struct guard_reset){refused_at, *tuple, ack, skb->ingress_ifindex};
        bpf_ringbuf_submit(reset, 0);
    }
    return INGRESS_DROP;
}

/* Returns when this handshake was refused, if its reset may still be on the way, and else 0. */
ALWAYS_INLINE __u64 recent_refusal_time(const struct guard *guard,
                                        const struct guard_pending *pending, __u32 ack)
{
    /* This spares nearly every connection a cache miss. */
    if (READ_ONCE(guard->state->handshake_refused_at) + GUARD_REFUSED_FOR_NS <= pending->since)
        return 0;

    const struct recent_refusal *last = bpf_map_lookup_elem(&guard_refusals, &pending->tuple);

    return last && last->ack == ack && last->at + GUARD_REFUSED_FOR_NS > pending->since ? last->at
                                                                                        : 0;
}

/* A packet that is dropped without a reset is sent again, and checked again. */
ALWAYS_INLINE int admit_or_refuse(struct __sk_buff *skb, const struct guard *guard,
                                  struct guard_pending *pending, enum segment_kind kind, __u32 ack)
{
    const struct tuple *tuple = &pending->tuple;
    struct guard_pending *entry = own_entry();
    __u32 verdict = guard_check(guard, &tuple->remote);
    bool may_free_place = verdict_is_full(verdict) && pending_may_free_place(guard, tuple);

    if (!entry)
        return INGRESS_DROP;
    if (verdict == ADMITTED || may_free_place)
        verdict = guard_take(pending);
    if (verdict == ADMITTED) {
        pending_publish(entry, pending);
        return INGRESS_PASS;
    }
    if (may_free_place || verdict == VERDICT_CONTENDED || kind == SEGMENT_OPAQUE ||
        (verdict_is_full(verdict) && pending_may_free_place(guard, tuple)))
        return INGRESS_DROP;
    if (is_connected(skb, tuple))
        return INGRESS_PASS;
    return drop_for_reset(skb, tuple, ack, note_refused_handshake(guard, tuple, verdict, ack));
}

ALWAYS_INLINE int on_listener_segment(struct __sk_buff *skb, __u32 port)
{
    struct guard_pending pending = {};
    struct guard guard;
    __u32 ack;
    enum segment_kind kind = classify_segment(skb, port, &pending.tuple, &ack);

    if (kind == SEGMENT_OTHER)
        return INGRESS_PASS;

    __u64 listener = bpf_get_socket_cookie(skb);

    if (!bpf_map_lookup_elem(&guard_listeners, &listener) || !guard_find(&pending.tuple, &guard))
        return INGRESS_PASS;

    pending.since = bpf_ktime_get_ns();

    __u64 refused_at = recent_refusal_time(&guard, &pending, ack);

    if (refused_at)
        return drop_for_reset(skb, &pending.tuple, ack, refused_at);
    if (guard.state->mode != GUARD_ENFORCING)
        return INGRESS_PASS;
    pending.service = guard.index;
    return admit_or_refuse(skb, &guard, &pending, kind, ack);
}

/* Every packet for the cgroup comes through here, so most must leave at once. */
PROGRAM("cgroup_skb/ingress", int penstock_claim(struct __sk_buff *skb))
{
    pending_cancel_own();

    const struct bpf_sock *socket = skb->sk;

    if (!socket || socket->state != BPF_TCP_LISTEN || !guards_on_port(socket->src_port))
        return INGRESS_PASS;
    return on_listener_segment(skb, socket->src_port);
}

/* For a connection that came in while the guard was observing or starting. */
ALWAYS_INLINE void take_places_late(const struct guard *guard, struct guard_pending *pending)
{
    __u32 verdict = guard_check(guard, &pending->tuple.remote);

    if (verdict == ADMITTED)
        verdict = guard_take(pending);
    if (verdict != ADMITTED)
        guard_take_anyway(guard);
    if (verdict < ADMITTED && guard->state->mode == GUARD_OBSERVING)
        __sync_fetch_and_add(&guard->state->would_refuse[verdict % REFUSAL_SLOTS], 1);
    pending->since = bpf_ktime_get_ns();
}

ALWAYS_INLINE void on_established(struct bpf_sock_ops *context)
{
    const struct tuple tuple = CONTEXT_TUPLE(context, bpf_htons(bpf_ntohl(context->remote_port)));
    const struct bpf_sock *socket = context->sk;
    struct guard_pending *entry = own_entry();
    __u64 cookie = bpf_get_socket_cookie(context);
    struct guard_pending pending;
    struct guard guard;

    if (!entry || !socket)
        return;

    bool has_places = pending_acquire(entry, READ_ONCE(entry->since), &pending);

    if (!(has_places ? guard_at(pending.service, &guard) : guard_find(&tuple, &guard)))
        return;
    /* With one guard's cgroup inside another's, this runs twice. */
    if (!has_places && bpf_map_lookup_elem(&guard_sockets, &cookie))
        return;
    if (!has_places) {
        pending = (struct guard_pending){.tuple = tuple, .service = guard.index};
        take_places_late(&guard, &pending);
    }
    /* The port is missing if the packet's headers were unreadable. */
    pending.tuple.remote_port = tuple.remote_port;
    WRITE_ONCE(guard.state->newest, guard_client_tag(&tuple));
    __sync_fetch_and_add(&guard.state->admitted, 1);
    bpf_sock_ops_cb_flags_set(context, context->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
    socket_track(&guard, cookie, &pending, socket->bound_dev_if);
}

ALWAYS_INLINE bool is_on_guarded_port(struct bpf_sock_ops *context)
{
    const struct conductor_state *all = entry_at(&conductor, 0);

    return all && guards_on_port(context->local_port) &&
           bpf_get_netns_cookie(context) == all->network_namespace;
}

PROGRAM("sockops", int penstock_track(struct bpf_sock_ops *context))
{
    __u32 event = context->op;

    if (event == BPF_SOCK_OPS_STATE_CB && context->args[1] == BPF_TCP_CLOSE) {
        socket_release(bpf_get_socket_cookie(context));
    } else if (event == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB && is_on_guarded_port(context)) {
        on_established(context);
    } else if (event == BPF_SOCK_OPS_TCP_LISTEN_CB && is_on_guarded_port(context)) {
        __u64 cookie = bpf_get_socket_cookie(context);

        bpf_map_update_elem(&guard_listeners, &cookie, &(__u32){}, BPF_ANY);
    }
    return 1;
}

PROGRAM("cgroup/sock_release", int penstock_close(struct bpf_sock *socket))
{
    if (socket->protocol != IPPROTO_TCP)
        return 1;

    __u64 cookie = bpf_get_socket_cookie(socket);

    if (socket->state == BPF_TCP_LISTEN)
        bpf_map_delete_elem(&guard_listeners, &cookie);
    else
        socket_release(cookie);
    return 1;
}

/* Returns 0, or 1 if there is no room to count it. */
ALWAYS_INLINE int adopt(__u64 cookie, const struct guard_connection *connection)
{
    struct guard_pending pending = {connection->since, connection->tuple, connection->service, 0,
                                    0};
    struct guard guard;

    if (!guard_at(pending.service, &guard))
        return 1;
    guard_take_anyway(&guard);
    /* Another guard may have counted it. Taking first keeps the conductor's count from dipping. */
    socket_release(cookie);
    return !socket_track(&guard, cookie, &pending, connection->bound_ifindex);
}

struct guard_command command;

PROGRAM("syscall", int penstock_survey([[maybe_unused]] void *context))
{
    if (command.opcode == GUARD_ADOPT)
        return adopt(command.cookie, &command.connection);
    if (command.opcode == GUARD_RELEASE)
        socket_release(command.cookie);
    else if (command.opcode == GUARD_COUNT_CLIENT)
        socket_count_client(command.cookie);
    else
        pending_scan_all(SERVICES_MAX, &command.connection.tuple, command.now);
    return 0;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
