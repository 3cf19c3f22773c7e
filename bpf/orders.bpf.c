/* Carries out the daemon's orders. A program runs to its end even if the daemon is killed. */
#include "session_orders.h"

ALWAYS_INLINE enum outcome done_if(bool done)
{
    return done ? ORDER_DONE : ORDER_DECLINED;
}

ALWAYS_INLINE enum outcome outcome_of(enum take take)
{
    return take == TAKE_CONTENDED ? ORDER_NO_ROOM : done_if(take == TAKE_DONE);
}

ALWAYS_INLINE enum outcome write_return_path(const struct order *order, const struct flow *flow)
{
    struct return_path path = {order->tuple, flow->generation, flow->plan.ticket};

    return bpf_map_update_elem(returns_for(&order->tuple), &flow->plan.back, &path, BPF_ANY)
               ? ORDER_NO_ROOM
               : ORDER_DONE;
}

ALWAYS_INLINE void delete_return_path(const struct tuple *back, __u32 generation)
{
    const struct return_path *path = bpf_map_lookup_elem(returns_for(back), back);

    if (path && path->generation == generation)
        bpf_map_delete_elem(returns_for(back), back);
}

ALWAYS_INLINE void reroute(const struct order *order, struct flow *flow)
{
    flow->client.hop = order->flow.client.hop;
    flow->backend.hop = order->flow.backend.hop;
}

ALWAYS_INLINE enum outcome launch(const struct order *order, struct flow *flow)
{
    if (flow->state != FLOW_HELD)
        return ORDER_DECLINED;
    flow->plan = order->flow.plan;
    reroute(order, flow);
    if (write_return_path(order, flow) != ORDER_DONE)
        return ORDER_NO_ROOM;
    if (order->tuple.protocol != IPPROTO_UDP)
        return done_if(flow_move(flow, FLOW_HELD, FLOW_CONNECTING));
    open_session(order, flow);
    return ORDER_DONE;
}

ALWAYS_INLINE enum outcome recall(struct flow *flow)
{
    if (flow->state != FLOW_HELD && !flow_move(flow, FLOW_CONNECTING, FLOW_HELD))
        return ORDER_DECLINED;
    delete_return_path(&flow->plan.back, flow->generation);
    return ORDER_DONE;
}

ALWAYS_INLINE enum outcome review(const struct order *order, struct flow *flow)
{
    if (flow->plan.ticket != order->flow.plan.ticket) {
        struct return_path *path =
            bpf_map_lookup_elem(returns_for(&order->tuple), &flow->plan.back);

        flow->plan.ticket = order->flow.plan.ticket;
        if (path && path->generation == flow->generation)
            path->ticket = flow->plan.ticket;
    }
    /* Also the barrier between the new ticket and the state that the daemon reads back. */
    __sync_fetch_and_and(&flow->marks, ~MARK_DOUBTED);
    return ORDER_DONE;
}

ALWAYS_INLINE enum outcome change_flow(const struct order *order, struct flow *flow)
{
    switch (order->verb) {
    case ORDER_LAUNCH:
        return launch(order, flow);
    case ORDER_RECALL:
        return recall(flow);
    case ORDER_HAND_BACK:
        return done_if(flow_move(flow, FLOW_HELD, FLOW_LISTENER));
    case ORDER_DROP:
        return done_if(flow->state <= FLOW_LISTENER &&
                       !bpf_map_delete_elem(flows_for(&order->tuple), &order->tuple));
    case ORDER_GIVE_UP:
        return done_if(flow_end(flow, &order->tuple, FLOW_ANSWERED, FLOW_ABORTED));
    case ORDER_ABORT:
        return done_if(flow_end_live(flow, &order->tuple, FLOW_ABORTED));
    case ORDER_FORGET:
        flow_delete_if_ended(flow, &order->tuple);
        return ORDER_DONE;
    case ORDER_REVIEW:
        return review(order, flow);
    case ORDER_REROUTE:
        reroute(order, flow);
        return ORDER_DONE;
    case ORDER_COUNT_FLOW:
        if (flow->state != FLOW_OPEN)
            return ORDER_DECLINED;
        return outcome_of(flow_count_client(flow, &order->tuple, UNLIMITED));
    case ORDER_CARRY:
        return done_if(flow->state == FLOW_OPEN && carry_datagrams(order, flow));
    case ORDER_ENTRUST:
        return done_if(flow->state == FLOW_OPEN && entrust_session(order, flow));
    default:
        return ORDER_DONE;
    }
}

ALWAYS_INLINE enum outcome change_client(const struct order *order)
{
    const struct service_state *service = entry_at(&services, order->flow.service);
    const struct address *client = &order->tuple.remote;
    const __u64 step = count_step(1, 0);

    if (!service)
        return ORDER_GONE;
    if (order->verb == ORDER_RELEASE_CLIENT) {
        client_release(order->flow.service, client, step);
        return ORDER_DONE;
    }
    if (order->verb == ORDER_RECOUNT_CLIENT) {
        struct client_key key = client_key_for(order->flow.service, client);
        struct count *count = bpf_map_lookup_elem(&clients, &key);

        if (count && count->open != UNLIMITED) {
            count_keep_forwarded(count);
            client_retire_if_empty(&key, count);
        }
        return ORDER_DONE;
    }
    return outcome_of(
        client_take(order->flow.service, client,
                    order->verb == ORDER_TAKE_CLIENT ? service->max_per_client : UNLIMITED, step));
}

VERIFIED_ONCE(int obey(__u32 index))
{
    struct order *order = entry_at(&orders, index);

    if (!order || order->verb == ORDER_NONE)
        return ORDER_GONE;
    if (order->verb >= ORDER_TAKE_CLIENT)
        return change_client(order);
    if (order->verb == ORDER_ENTER)
        return enter_session(order);
    if (order->verb == ORDER_FORGET)
        delete_return_path(&order->flow.plan.back, order->generation);

    struct flow *flow = bpf_map_lookup_elem(flows_for(&order->tuple), &order->tuple);

    if (!flow || flow->generation != order->generation)
        return ORDER_GONE;

    enum outcome outcome = change_flow(order, flow);

    if (index)
        return outcome;
    order->flow = *flow;
    /* An entry is reused as soon as it is deleted, which a new SYN may have done meanwhile. */
    return order->flow.generation == order->generation || order->verb == ORDER_DROP ? outcome
                                                                                    : ORDER_GONE;
}

SEC("syscall")
int penstock_order(void *context);
int penstock_order(void *context __attribute__((unused)))
{
    const struct order *order = entry_at(&orders, 0);

    for (__u32 index = 1; order && index <= QUEUED_ORDERS_MAX && index <= order->queued; index++)
        obey(index);
    return obey(0);
}
