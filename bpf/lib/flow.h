/* Finding a packet's flow, and the changes of state that both packets and commands make. */
#pragma once

#include "lib/admission.h"

#define FORWARDED_PLACE count_step(1, 1)

ALWAYS_INLINE bool flow_move(struct flow *flow, enum flow_state from, enum flow_state to)
{
    return __sync_val_compare_and_swap(&flow->state, from, to) == from;
}

/* With `owns`, the forwarder takes the flow's place over from the daemon. Else it frees it. */
ALWAYS_INLINE void flow_own_place(const struct flow *flow, bool owns)
{
    struct service_state *service = entry_at(&services, flow->service);
    struct conductor_state *all = entry_at(&conductor, 0);

    if (service && all && owns)
        places_add(&service->places, &all->places, count_step(0, 1));
    else if (service && all)
        places_release(&service->places, &all->places, FORWARDED_PLACE);
}

ALWAYS_INLINE void flow_uncount_client(struct flow *flow, const struct tuple *client)
{
    if (__sync_fetch_and_and(&flow->marks, ~MARK_CLIENT_COUNTED) & MARK_CLIENT_COUNTED)
        client_release(flow->service, &client->remote, FORWARDED_PLACE);
}

/* Counts the flow once, and not at all if it ends meanwhile. */
ALWAYS_INLINE enum take flow_count_client(struct flow *flow, const struct tuple *client,
                                          __u32 limit)
{
    if (READ_ONCE(flow->marks) & MARK_CLIENT_COUNTED)
        return TAKE_DONE;

    enum take take = client_take(flow->service, &client->remote, limit, FORWARDED_PLACE);

    if (take != TAKE_DONE)
        return take;
    if (__sync_fetch_and_or(&flow->marks, MARK_CLIENT_COUNTED) & MARK_CLIENT_COUNTED)
        client_release(flow->service, &client->remote, FORWARDED_PLACE);
    else if (!flow_is_live(READ_ONCE(flow->state)))
        flow_uncount_client(flow, client);
    return TAKE_DONE;
}

/* True for the one caller that ends the flow. */
OUT_OF_LINE bool flow_end(struct flow *flow, const struct tuple *client, enum flow_state from,
                          enum flow_state ending)
{
    if (!flow_move(flow, from, ending))
        return false;
    flow_own_place(flow, false);
    flow_uncount_client(flow, client);
    return true;
}

/* The state only moves from ANSWERED to OPEN, so trying them in that order misses nothing. */
ALWAYS_INLINE bool flow_end_live(struct flow *flow, const struct tuple *client,
                                 enum flow_state ending)
{
    return flow_end(flow, client, FLOW_ANSWERED, ending) ||
           flow_end(flow, client, FLOW_OPEN, ending);
}

ALWAYS_INLINE void flow_delete_if_ended(struct flow *flow, const struct tuple *client)
{
    enum flow_state state = READ_ONCE(flow->state);

    if (flow_has_ended(state) && state != FLOW_DELETED && flow_move(flow, state, FLOW_DELETED))
        bpf_map_delete_elem(flows_for(client), client);
}

struct match {
    struct flow *flow;              /* NULL when only a return path is left */
    const struct return_path *path; /* NULL for a packet from the client */
};

/* The tuple of the end that the packet goes to, as that end's own packets arrive. */
ALWAYS_INLINE const struct tuple *match_receiver(const struct match *match)
{
    return match->path ? &match->path->client : &match->flow->plan.back;
}

ALWAYS_INLINE __u32 match_hop(const struct match *match)
{
    return match->path ? match->flow->client.hop : match->flow->backend.hop;
}

ALWAYS_INLINE __u32 role_of(__be16 port)
{
    const struct port_roles *roles = entry_at(&ports, 0);
    __u64 index = bpf_ntohs(port);

    /* Linux 6.1 forgets a number's bounds in a byte swap, so the mask must survive the compiler. */
    barrier_var(index);
    return roles ? roles->of[index % PORT_COUNT] : 0;
}

ALWAYS_INLINE struct match match_in(void *flow_map, void *return_map, const struct tuple *tuple,
                                    bool listens, bool is_source)
{
    struct match match = {NULL, NULL};

    if (listens)
        match.flow = bpf_map_lookup_elem(flow_map, tuple);
    if (match.flow || !is_source)
        return match;
    match.path = bpf_map_lookup_elem(return_map, tuple);
    if (!match.path)
        return match;
    match.flow = bpf_map_lookup_elem(flow_map, &match.path->client);
    if (match.flow && (match.flow->generation != match.path->generation ||
                       match.flow->plan.back.local_port != tuple->local_port))
        match.flow = NULL;
    return match;
}

/* These two copy the tuple, since a global function's argument cannot be a key. */
ALWAYS_INLINE struct match match_connection(struct tuple tuple, __u32 role)
{
    return match_in(&flows, &returns, &tuple, role & PORT_LISTEN, role & PORT_SOURCE);
}

ALWAYS_INLINE struct match match_session(struct tuple tuple, __u32 role)
{
    return match_in(&sessions, &session_returns, &tuple, role & PORT_LISTEN_UDP,
                    role & PORT_SOURCE);
}

/* Routes may be asymmetric, so this rejects only the devices that a packet cannot have used. */
ALWAYS_INLINE bool arrived_plausibly(const struct __sk_buff *skb, const struct flow *flow,
                                     bool from_client)
{
    const struct next_hop *client = entry_at(&hops, flow->client.hop);
    const struct next_hop *backend = entry_at(&hops, flow->backend.hop);

    if (!client || !backend)
        return false;
    if (from_client)
        return client->kind != HOP_LOCAL || skb->ifindex == LOOPBACK_IFINDEX;
    return skb->ifindex == backend->ifindex ||
           (backend->kind != HOP_LOCAL && skb->ifindex != client->ifindex);
}
