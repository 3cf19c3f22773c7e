/*
 * Follows a flow's TCP state, just closely enough to know when it has ended. A spoofed packet must
 * not end it: only a reset at the exact sequence number does, or both FINs acknowledged.
 */
#pragma once

#include <penstock/answers.h>

#include "lib/flow.h"
#include "lib/parse.h"
#include "lib/report.h"

#define WINDOW_MAX (1U << 30)
#define SEGMENT_MAX 65535

enum action {
    ACTION_FORWARD,
    ACTION_DROP,
    ACTION_PASS,   /* to the host's stack */
    ACTION_REPORT, /* to the daemon, as an answer */
};

/* A segment, with the numbers that its flow's `struct side` uses: before any flip. */
struct segment {
    __u32 seq;
    __u32 end;
    __u32 ack;
    __u32 flags;
    __u32 from_backend;
};

ALWAYS_INLINE struct segment segment_of(const struct packet *packet, const struct flow *flow,
                                        bool from_client)
{
    struct segment segment = {.seq = bpf_ntohl(packet->tcp.seq),
                              .ack = bpf_ntohl(packet->tcp.ack),
                              .flags = packet->tcp.flags,
                              .from_backend = !from_client};

    segment.end = segment.seq + packet_payload_size(packet) + (segment.flags & FLAG_FIN);
    if (!from_client)
        segment.ack = flipped(segment.ack, flow->plan.flips, FLIP_SEQUENCE);
    return segment;
}

/* Returns 0 if the segment has no timestamp option. */
VERIFIED_ONCE(__u32 packet_timestamp(struct __sk_buff *skb, const struct packet *packet,
                                     enum timestamp_field field))
{
    __u8 options[TCP_OPTIONS_MAX] = {};
    __be32 timestamp = 0;

    if (!packet)
        return 0;

    __u32 start = packet->transport_offset + sizeof(packet->tcp);
    __u32 size = tcp_header_size(&packet->tcp) - sizeof(packet->tcp);
    int at = load_bounded(skb, start, options, size, sizeof(options))
                 ? tcp_find_timestamps(options, size)
                 : -1;

    if (at >= 0)
        bpf_skb_load_bytes(skb, start + at + field, &timestamp, sizeof(timestamp));
    return bpf_ntohl(timestamp);
}

ALWAYS_INLINE void side_begin(struct side *side, __u32 isn)
{
    side->acked = isn;
    side->next = side->sent = isn + 1;
}

ALWAYS_INLINE void side_heard(struct side *side, const struct packet *packet)
{
    side->heard = coarse_ticks();
    side->window = packet->tcp.window;
}

/* Asks the daemon to probe both ends, once until it has done so. */
ALWAYS_INLINE void flow_request_probe(struct flow *flow, const struct tuple *client)
{
    if (!(__sync_fetch_and_or(&flow->marks, MARK_PROBE_REQUESTED) & MARK_PROBE_REQUESTED))
        report_flow(REPORT_PROBE_REQUEST, client, flow);
}

ALWAYS_INLINE void track_reset(struct flow *flow, const struct tuple *client, struct side *own,
                               const struct segment *segment)
{
    /* A stack that has sent its FIN may number the reset either side of it. */
    bool before_fin = flow->marks & MARK_FIN_SEEN << segment->from_backend &&
                      segment->seq + 1 == own->fin && own->fin == own->next;

    if (segment->seq == own->next || segment->seq == own->acked || before_fin) {
        own->heard = coarse_ticks();
        if (flow_end_live(flow, client,
                          segment->from_backend ? FLOW_BACKEND_RESET : FLOW_CLIENT_RESET))
            report_flow(REPORT_CLOSED, client, flow);
    } else if (segment->seq - own->acked <= own->sent - own->acked) {
        flow_request_probe(flow, client);
    }
}

/* Returns whether the segment brought a FIN that counts. */
ALWAYS_INLINE bool track_sequence(struct flow *flow, struct side *own,
                                  const struct segment *segment, bool whole)
{
    __u32 seen = MARK_FIN_SEEN << segment->from_backend;
    __u32 acked = READ_ONCE(own->acked);
    __u32 next = serial_after(acked, own->next) ? acked : own->next;
    __u32 reach = whole ? segment->end : segment->seq + SEGMENT_MAX;
    bool in_order = whole && !serial_after(segment->seq, next);
    bool has_fin = flow->marks & seen;

    own->next = next;
    if (!serial_after(reach, next) || reach - next > WINDOW_MAX ||
        (has_fin && own->fin == next && !in_order))
        return false;
    if (in_order)
        own->next = segment->end;
    /* Data has passed the sequence number of an out-of-order FIN, so that FIN was spoofed. */
    if (in_order && has_fin && !serial_after(own->fin, segment->end))
        __sync_fetch_and_and(&flow->marks, ~(seen | MARK_FIN_ACKED << segment->from_backend));
    if (serial_after(reach, own->sent))
        own->sent = reach;
    if (!whole || !(segment->flags & FLAG_FIN))
        return false;
    own->fin = segment->end;
    __sync_fetch_and_or(&flow->marks, seen);
    return true;
}

/* Returns the marks if it acknowledges a FIN, and else 0. */
ALWAYS_INLINE __u32 track_acknowledgement(struct flow *flow, struct side *other,
                                          const struct segment *segment)
{
    __u32 shift = !segment->from_backend;

    /* Every byte passes through here, so an acknowledgement beyond them is false. */
    if (!serial_after(segment->ack, other->acked) ||
        serial_after(segment->ack, READ_ONCE(other->sent)))
        return 0;
    other->bytes += segment->ack - other->acked;
    other->acked = segment->ack;
    if (!(READ_ONCE(flow->marks) & MARK_FIN_SEEN << shift) || segment->ack != other->fin)
        return 0;
    return __sync_fetch_and_or(&flow->marks, MARK_FIN_ACKED << shift) | MARK_FIN_ACKED << shift;
}

/* Times the backend's answers. For a segment with new data, or a FIN. */
ALWAYS_INLINE void track_answer_time(const struct packet *packet, struct flow *flow,
                                     const struct tuple *client, bool from_backend, __u32 now)
{
    __s32 waited = (__s32)(now - flow->active);
    bool answers = from_backend && flow->client_spoke_last && packet_payload_size(packet);

    flow->active = now;
    flow->client_spoke_last = !from_backend;
    /* A tick is a twentieth longer than a millisecond. */
    if (answers && answer_note(&flow->longest_answer, waited > 0 ? waited + (waited >> 4) : 0))
        report_flow(REPORT_SLOW_ANSWER, client, flow);
}

ALWAYS_INLINE enum action track_live(struct __sk_buff *skb, const struct packet *packet,
                                     struct flow *flow, const struct tuple *client,
                                     const struct segment *segment)
{
    struct side *own = segment->from_backend ? &flow->backend : &flow->client;
    struct side *other = segment->from_backend ? &flow->client : &flow->backend;

    if (segment->flags & FLAG_RST) {
        bool withheld = !segment->from_backend && flow_only_client_closed(flow);

        track_reset(flow, client, own, segment);
        return withheld ? ACTION_DROP : ACTION_FORWARD;
    }
    if (!(segment->flags & FLAG_ACK))
        return ACTION_DROP;
    side_heard(own, packet);
    if (segment->end != segment->seq && serial_after(segment->end, own->sent))
        track_answer_time(packet, flow, client, segment->from_backend, own->heard);
    if (track_sequence(flow, own, segment, packet->fragment == WHOLE)) {
        if (!segment->from_backend)
            flow->fin_timestamp = packet_timestamp(skb, packet, TIMESTAMP_VALUE);
        else if (flow->marks & MARK_FIN_SEEN && segment->ack == other->fin)
            __sync_fetch_and_or(&flow->marks, MARK_CLIENT_CLOSED_FIRST);
    }

    const __u32 both = MARK_FIN_ACKED | MARK_FIN_ACKED << 1;
    __u32 marks = track_acknowledgement(flow, other, segment);

    if ((marks & both) == both && flow_end(flow, client, FLOW_OPEN, FLOW_FINISHED))
        report_flow(REPORT_CLOSED, client, flow);
    else if (marks && !(marks & MARK_FIN_SEEN))
        report_flow(REPORT_HALF_CLOSED, client, flow);
    return ACTION_FORWARD;
}

/* The client's ACK proves its address. Until it is forwarded, the backend has accepted nothing. */
OUT_OF_LINE bool complete_handshake(struct flow *flow, const struct tuple *client)
{
    struct service_state *service = entry_at(&services, flow->service);
    __u32 limit = service ? READ_ONCE(service->max_per_client) : UNLIMITED;
    enum take take = limit == UNLIMITED ? TAKE_DONE : flow_count_client(flow, client, limit);

    if (take == TAKE_FULL && flow_end(flow, client, FLOW_ANSWERED, FLOW_CLIENT_FULL))
        report_flow(REPORT_CLOSED, client, flow);
    if (take != TAKE_DONE)
        return false;
    if (flow_move(flow, FLOW_ANSWERED, FLOW_OPEN))
        __sync_fetch_and_or(&flow->marks, MARK_OPENED);
    return READ_ONCE(flow->state) == FLOW_OPEN;
}

ALWAYS_INLINE enum action track_client_syn(const struct packet *packet, struct flow *flow,
                                           enum flow_state state)
{
    bool repeated = bpf_ntohl(packet->tcp.seq) == flow->isn;

    if (!tcp_opens(&packet->tcp))
        return ACTION_DROP;
    if (flow_has_ended(state)) {
        if (repeated)
            return ACTION_DROP;

        struct tuple key = packet->tuple; /* VERIFIED_ONCE's argument cannot be a key. */

        flow_delete_if_ended(flow, &key);
        return ACTION_PASS;
    }
    /* The gate drops it. If the daemon has died, the stack refuses it instead. */
    if (!flow_is_live(state)) {
        const struct service_state *service = entry_at(&services, flow->service);

        return service && service->draining ? ACTION_DROP : ACTION_PASS;
    }
    /* A new SYN is never forwarded on an old admission. If the client really has started again,
     * it answers the daemon's probe with a reset, and its next SYN is admitted. */
    if (!repeated)
        flow_request_probe(flow, &packet->tuple);
    return state == FLOW_ANSWERED && repeated && packet_payload_size(packet) == 0 &&
                   packet->fragment == WHOLE
               ? ACTION_FORWARD
               : ACTION_DROP;
}

/* The source port of an ended flow may belong to another client by now. */
ALWAYS_INLINE bool flow_keeps_its_port(const struct flow *flow)
{
    const struct return_path *path = bpf_map_lookup_elem(&returns, &flow->plan.back);

    return path && path->generation == flow->generation;
}

ALWAYS_INLINE enum action track_client(struct __sk_buff *skb, const struct packet *packet,
                                       struct flow *flow)
{
    enum flow_state state = READ_ONCE(flow->state);
    struct segment segment = segment_of(packet, flow, true);

    if (state == FLOW_LISTENER || state == FLOW_DELETED) {
        if (state == FLOW_LISTENER && segment.flags & FLAG_RST && segment.seq == flow->isn + 1)
            report_flow(REPORT_GAVE_UP, &packet->tuple, flow);
        return ACTION_PASS;
    }
    if (segment.flags & FLAG_SYN)
        return track_client_syn(packet, flow, state);
    if (flow_has_ended(state)) {
        if (segment.flags & FLAG_RST && flow_only_client_closed(flow))
            return ACTION_DROP;

        /* Without MARK_OPENED, this ACK could complete a handshake that nobody counts. */
        bool harmless = flow->marks & MARK_OPENED || segment.flags & FLAG_RST;

        return harmless && flow_keeps_its_port(flow) ? ACTION_FORWARD : ACTION_PASS;
    }
    if (!flow_is_live(state))
        return ACTION_DROP;
    if (state == FLOW_ANSWERED && !(segment.flags & FLAG_RST) &&
        (!(segment.flags & FLAG_ACK) || segment.ack != flow->backend.next ||
         !complete_handshake(flow, &packet->tuple)))
        return ACTION_DROP;
    /* The CPU that opened the flow may not have set the mark yet, and an ended flow needs it. */
    if (state == FLOW_OPEN && !(READ_ONCE(flow->marks) & MARK_OPENED))
        __sync_fetch_and_or(&flow->marks, MARK_OPENED);
    return track_live(skb, packet, flow, &packet->tuple, &segment);
}

ALWAYS_INLINE enum action track_first_answer(const struct packet *packet, struct flow *flow,
                                             const struct segment *segment)
{
    if (!(segment->flags & FLAG_SYN))
        return ACTION_REPORT;
    if (segment->ack != flow->isn + 1)
        return ACTION_DROP;
    side_begin(&flow->client, flow->isn);
    flow->client.acked = segment->ack;
    side_begin(&flow->backend, segment->seq);
    side_heard(&flow->backend, packet);
    flow->active = flow->client.heard = flow->backend.heard;
    if (!flow_move(flow, FLOW_CONNECTING, FLOW_ANSWERED))
        return ACTION_DROP;
    flow_own_place(flow, true);
    return ACTION_FORWARD;
}

ALWAYS_INLINE enum action track_backend(struct __sk_buff *skb, const struct packet *packet,
                                        struct flow *flow, const struct tuple *client)
{
    enum flow_state state = READ_ONCE(flow->state);
    struct segment segment = segment_of(packet, flow, false);

    if (segment.flags & FLAG_SYN && (segment.flags & (FLAG_ACK | FLAG_RST | FLAG_FIN)) != FLAG_ACK)
        return ACTION_DROP;
    if (state == FLOW_CONNECTING)
        return track_first_answer(packet, flow, &segment);
    if (state == FLOW_FINISHED || state == FLOW_BACKEND_RESET)
        return ACTION_FORWARD;
    if (!flow_is_live(state))
        return ACTION_REPORT;
    if (segment.flags & FLAG_SYN)
        return segment.seq + 1 == flow->backend.next ? ACTION_FORWARD : ACTION_DROP;
    return track_live(skb, packet, flow, client, &segment);
}
