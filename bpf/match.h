/* Finding the flow that a packet belongs to. */
#pragma once

#include "deliver.h"
#include "report.h"

struct match {
    struct flow *flow;              /* NULL when only a return path is left */
    const struct return_path *path; /* NULL for a packet from the client */
};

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

OUT_OF_LINE void report_answer(const struct tuple *back, const struct return_path *path,
                               const struct answer *answer)
{
    struct report *report = report_begin(REPORT_ANSWER, back, path->ticket, path->generation);

    if (!report)
        return;
    report->answer = *answer;
    report_submit(report, WAKE_URGENT);
}
