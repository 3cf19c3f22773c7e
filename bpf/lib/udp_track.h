/*
 * Tracks UDP sessions. The daemon reads a session's first datagrams from its listener and sends
 * them on. So that none overtakes another, the forwarder passes later ones up too, and counts them,
 * until the daemon has sent that many and offloads the session.
 */
#pragma once

#include "lib/flow.h"
#include "lib/metadata.h"
#include "lib/report.h"

/* The last reply sets `owed` to this, so far below 0 that racing updates cannot hide it. */
#define ALL_REPLIED (-(1 << 30))

/* False if the session has had its last reply, and the requests belong to the next one. */
ALWAYS_INLINE bool session_count_requests(struct flow *flow, __u32 requests)
{
    return flow->plan.replies == REPLIES_UNCOUNTED ||
           __sync_fetch_and_add(&flow->owed, (__s32)(requests * flow->plan.replies)) >
               ALL_REPLIED / 2;
}

/* True for the one reply that leaves nothing owed. A request that slips in keeps it open. */
ALWAYS_INLINE bool session_count_replies(struct flow *flow, __s32 replies)
{
    if (flow->plan.replies == REPLIES_UNCOUNTED)
        return false;

    __s32 left = __sync_fetch_and_add(&flow->owed, -replies) - replies;

    return left <= 0 && left > ALL_REPLIED / 2 &&
           __sync_val_compare_and_swap(&flow->owed, left, ALL_REPLIED) == left;
}

ALWAYS_INLINE void session_record_activity(struct flow *flow, bool from_client, __u32 bytes,
                                           __u32 now)
{
    struct side *own = from_client ? &flow->client : &flow->backend;

    own->bytes += bytes;
    own->heard = flow->active = now;
    flow->client_spoke_last = from_client;
}

/* If it is not, the datagrams are counted as passed up to the daemon. */
ALWAYS_INLINE bool session_is_offloaded(struct flow *flow, __u32 datagrams)
{
    return READ_ONCE(flow->passed_up) & OFFLOADED ||
           __sync_fetch_and_add(&flow->passed_up, datagrams * PASSED_UP_ONE) & OFFLOADED;
}

/* Adds the datagrams that were passed up before the session existed to its count. */
ALWAYS_INLINE const struct datagram_metadata *session_count_earlier(struct flow *flow,
                                                                    const struct tuple *client)
{
    struct datagram_metadata *metadata = datagram_metadata_find(client);

    if (metadata)
        __sync_fetch_and_add(&flow->passed_up,
                             __sync_lock_test_and_set(&metadata->datagrams, 0) * PASSED_UP_ONE);
    return metadata;
}

/* Whether the datagram is to be forwarded. If so, `route` says where to. */
OUT_OF_LINE bool track_datagram(struct __sk_buff *skb, const struct packet *packet, __u32 role,
                                struct datagram_route *route)
{
    struct match match = match_session(packet->tuple, role);
    struct flow *flow = match.flow;
    __u32 count = datagram_count(skb);
    __u32 size = packet->fragment == WHOLE ? packet->transport_size : udp_length(&packet->tcp);

    if (!flow || flow_has_ended(READ_ONCE(flow->state))) {
        if (!match.path && role & PORT_LISTEN_UDP)
            datagram_metadata_record(skb, packet);
        return false;
    }
    if (!match.path && !session_is_offloaded(flow, count))
        return false;
    if (flow->state != FLOW_OPEN || !arrived_plausibly(skb, flow, !match.path))
        return false;
    if (!match.path && !session_count_requests(flow, count)) {
        datagram_metadata_record(skb, packet);
        return false;
    }
    session_record_activity(flow, !match.path, size - UDP_HEADER_SIZE, coarse_ticks());
    route->to = *match_receiver(&match);
    route->hop = match_hop(&match);
    if (match.path && session_count_replies(flow, (__s32)count) &&
        flow_end(flow, &route->to, FLOW_OPEN, FLOW_FINISHED))
        report_flow(REPORT_CLOSED, &route->to, flow);
    return true;
}
