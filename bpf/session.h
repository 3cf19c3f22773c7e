/*
 * UDP sessions. The daemon reads a session's first datagrams from its listener and sends them on.
 * The forwarder leaves later ones to it too, and counts them, until the daemon has sent that many
 * and entrusts it with the rest. So none overtakes another.
 */
#pragma once

#include "flow.h"
#include "glimpse.h"

/* `owed` from the moment that the last reply ended the session. Later changes leave it below. */
#define SETTLED (-(1 << 30))

/* False if the session has had its last reply, and the requests belong to the next one. */
ALWAYS_INLINE bool session_owe(struct flow *flow, __u32 requests)
{
    return flow->plan.replies == REPLIES_UNCOUNTED ||
           __sync_fetch_and_add(&flow->owed, (__s32)(requests * flow->plan.replies)) > SETTLED / 2;
}

/* True for the one reply that leaves nothing owed. A request that slips in keeps it open. */
ALWAYS_INLINE bool session_settle(struct flow *flow, __s32 replies)
{
    if (flow->plan.replies == REPLIES_UNCOUNTED)
        return false;

    __s32 left = __sync_fetch_and_add(&flow->owed, -replies) - replies;

    return left <= 0 && left > SETTLED / 2 &&
           __sync_val_compare_and_swap(&flow->owed, left, SETTLED) == left;
}

ALWAYS_INLINE void session_note(struct flow *flow, bool from_client, __u32 bytes, __u32 now)
{
    struct side *own = from_client ? &flow->client : &flow->backend;

    own->bytes += bytes;
    own->heard = flow->active = now;
    flow->client_spoke_last = from_client;
}

/* Otherwise the datagrams are counted as left to the daemon. */
ALWAYS_INLINE bool session_is_offloaded(struct flow *flow, __u32 datagrams)
{
    return READ_ONCE(flow->passed_up) & OFFLOADED ||
           __sync_fetch_and_add(&flow->passed_up, datagrams * PASSED_UP_ONE) & OFFLOADED;
}

/* Moves the count of datagrams that came before the session into it. */
ALWAYS_INLINE const struct datagram_metadata *session_absorb_glimpse(struct flow *flow,
                                                                     const struct tuple *client)
{
    struct datagram_metadata *metadata = glimpse_find(client);

    if (metadata)
        __sync_fetch_and_add(&flow->passed_up,
                             __sync_lock_test_and_set(&metadata->datagrams, 0) * PASSED_UP_ONE);
    return metadata;
}
