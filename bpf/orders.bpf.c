/* Carries out the daemon's orders. A program runs to its end even if the daemon is killed. */
#include "session_orders.h"

ALWAYS_INLINE enum command_result done_if(bool done)
{
    return done ? COMMAND_DONE : COMMAND_DECLINED;
}

ALWAYS_INLINE enum command_result outcome_of(enum take take)
{
    return take == TAKE_CONTENDED ? COMMAND_NO_ROOM : done_if(take == TAKE_DONE);
}

ALWAYS_INLINE enum command_result write_return_path(const struct flow_command *command,
                                                    const struct flow *flow)
{
    struct return_path path = {command->tuple, flow->generation, flow->plan.ticket};

    return bpf_map_update_elem(returns_for(&command->tuple), &flow->plan.back, &path, BPF_ANY)
               ? COMMAND_NO_ROOM
               : COMMAND_DONE;
}

ALWAYS_INLINE void delete_return_path(const struct tuple *back, __u32 generation)
{
    const struct return_path *path = bpf_map_lookup_elem(returns_for(back), back);

    if (path && path->generation == generation)
        bpf_map_delete_elem(returns_for(back), back);
}

ALWAYS_INLINE void reroute(const struct flow_command *command, struct flow *flow)
{
    flow->client.hop = command->flow.client.hop;
    flow->backend.hop = command->flow.backend.hop;
}

ALWAYS_INLINE enum command_result launch(const struct flow_command *command, struct flow *flow)
{
    if (flow->state != FLOW_HELD)
        return COMMAND_DECLINED;
    flow->plan = command->flow.plan;
    reroute(command, flow);
    if (write_return_path(command, flow) != COMMAND_DONE)
        return COMMAND_NO_ROOM;
    if (command->tuple.protocol != IPPROTO_UDP)
        return done_if(flow_move(flow, FLOW_HELD, FLOW_CONNECTING));
    open_session(command, flow);
    return COMMAND_DONE;
}

ALWAYS_INLINE enum command_result recall(struct flow *flow)
{
    if (flow->state != FLOW_HELD && !flow_move(flow, FLOW_CONNECTING, FLOW_HELD))
        return COMMAND_DECLINED;
    delete_return_path(&flow->plan.back, flow->generation);
    return COMMAND_DONE;
}

ALWAYS_INLINE enum command_result review(const struct flow_command *command, struct flow *flow)
{
    if (flow->plan.ticket != command->flow.plan.ticket) {
        struct return_path *path =
            bpf_map_lookup_elem(returns_for(&command->tuple), &flow->plan.back);

        flow->plan.ticket = command->flow.plan.ticket;
        if (path && path->generation == flow->generation)
            path->ticket = flow->plan.ticket;
    }
    /* Also the barrier between the new ticket and the state that the daemon reads back. */
    __sync_fetch_and_and(&flow->marks, ~MARK_PROBE_REQUESTED);
    return COMMAND_DONE;
}

ALWAYS_INLINE enum command_result change_flow(const struct flow_command *command, struct flow *flow)
{
    switch (command->opcode) {
    case OP_LAUNCH:
        return launch(command, flow);
    case OP_RECALL:
        return recall(flow);
    case OP_HAND_BACK:
        return done_if(flow_move(flow, FLOW_HELD, FLOW_LISTENER));
    case OP_DROP:
        return done_if(flow->state <= FLOW_LISTENER &&
                       !bpf_map_delete_elem(flows_for(&command->tuple), &command->tuple));
    case OP_GIVE_UP:
        return done_if(flow_end(flow, &command->tuple, FLOW_ANSWERED, FLOW_ABORTED));
    case OP_ABORT:
        return done_if(flow_end_live(flow, &command->tuple, FLOW_ABORTED));
    case OP_FORGET:
        flow_delete_if_ended(flow, &command->tuple);
        return COMMAND_DONE;
    case OP_REVIEW:
        return review(command, flow);
    case OP_REROUTE:
        reroute(command, flow);
        return COMMAND_DONE;
    case OP_COUNT_FLOW:
        if (flow->state != FLOW_OPEN)
            return COMMAND_DECLINED;
        return outcome_of(flow_count_client(flow, &command->tuple, UNLIMITED));
    case OP_CARRY:
        return done_if(flow->state == FLOW_OPEN && carry_datagrams(command, flow));
    case OP_OFFLOAD:
        return done_if(flow->state == FLOW_OPEN && offload_session(command, flow));
    default:
        return COMMAND_DONE;
    }
}

ALWAYS_INLINE enum command_result change_client(const struct flow_command *command)
{
    const struct service_state *service = entry_at(&services, command->flow.service);
    const struct address *client = &command->tuple.remote;
    const __u64 step = count_step(1, 0);

    if (!service)
        return COMMAND_GONE;
    if (command->opcode == OP_RELEASE_CLIENT) {
        client_release(command->flow.service, client, step);
        return COMMAND_DONE;
    }
    if (command->opcode == OP_RECOUNT_CLIENT) {
        struct client_key key = client_key_for(command->flow.service, client);
        struct count *count = bpf_map_lookup_elem(&clients, &key);

        if (count && count->open != UNLIMITED) {
            count_keep_forwarded(count);
            client_retire_if_empty(&key, count);
        }
        return COMMAND_DONE;
    }
    return outcome_of(
        client_take(command->flow.service, client,
                    command->opcode == OP_TAKE_CLIENT ? service->max_per_client : UNLIMITED, step));
}

VERIFIED_ONCE(int obey(__u32 index))
{
    struct flow_command *command = entry_at(&commands, index);

    if (!command || command->opcode == OP_NONE)
        return COMMAND_GONE;
    if (command->opcode >= OP_TAKE_CLIENT)
        return change_client(command);
    if (command->opcode == OP_ENTER)
        return enter_session(command);
    if (command->opcode == OP_FORGET)
        delete_return_path(&command->flow.plan.back, command->generation);

    struct flow *flow = bpf_map_lookup_elem(flows_for(&command->tuple), &command->tuple);

    if (!flow || flow->generation != command->generation)
        return COMMAND_GONE;

    enum command_result outcome = change_flow(command, flow);

    if (index)
        return outcome;
    command->flow = *flow;
    /* An entry is reused as soon as it is deleted, which a new SYN may have done meanwhile. */
    return command->flow.generation == command->generation || command->opcode == OP_DROP
               ? outcome
               : COMMAND_GONE;
}

SEC("syscall")
int penstock_order(void *context);
int penstock_order(void *context __attribute__((unused)))
{
    const struct flow_command *command = entry_at(&commands, 0);

    for (__u32 index = 1; command && index <= QUEUED_COMMANDS_MAX && index <= command->queued;
         index++)
        obey(index);
    return obey(0);
}
