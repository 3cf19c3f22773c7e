/*
 * The programs that the daemon runs itself, which are attached nowhere. One changes flows, and runs
 * to its end even if the daemon is killed. The other sends a batch of frames.
 */
#include "lib/udp_track.h"

ALWAYS_INLINE enum command_result done_if(bool done)
{
    return done ? COMMAND_DONE : COMMAND_DECLINED;
}

ALWAYS_INLINE enum command_result result_of(enum take take)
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

ALWAYS_INLINE enum command_result enter_session(struct flow_command *command)
{
    struct flow *flow = bpf_map_lookup_elem(&sessions, &command->tuple);
    __u32 service = command->flow.service;
    __u32 ticket = command->flow.plan.ticket;

    if (flow && !flow_has_ended(READ_ONCE(flow->state))) {
        command->flow = *flow;
        return COMMAND_DECLINED;
    }
    if (flow)
        flow_delete_if_ended(flow, &command->tuple);
    command->flow = (struct flow){.state = FLOW_HELD,
                                  .generation = command->generation,
                                  .service = service,
                                  .plan.ticket = ticket};
    command->metadata.relay_reason = RELAY_REASON_INDIRECT;

    const struct datagram_metadata *metadata =
        session_count_earlier(&command->flow, &command->tuple);

    if (metadata)
        command->metadata = *metadata;
    return bpf_map_update_elem(&sessions, &command->tuple, &command->flow, BPF_NOEXIST)
               ? COMMAND_NO_ROOM
               : COMMAND_DONE;
}

ALWAYS_INLINE bool count_sent_datagrams(const struct flow_command *command, struct flow *flow)
{
    if (!session_count_requests(flow, command->datagrams))
        return false;
    session_record_activity(flow, true, command->flow.client.bytes, command->flow.active);
    return true;
}

/* The forwarder takes over the place, and the count toward MaxPerClient if the daemon has one. */
ALWAYS_INLINE void open_session(const struct flow_command *command, struct flow *flow)
{
    struct client_key key = client_key_for(flow->service, &command->tuple.remote);
    struct count *count =
        command->flow.marks & MARK_CLIENT_COUNTED ? bpf_map_lookup_elem(&clients, &key) : NULL;

    if (count)
        count_add(count, count_step(0, 1));
    flow->marks = MARK_OPENED | (count ? MARK_CLIENT_COUNTED : 0);
    count_sent_datagrams(command, flow);
    flow_own_place(flow, true);
    flow_move(flow, FLOW_HELD, FLOW_OPEN);
}

ALWAYS_INLINE bool offload_session(const struct flow_command *command, struct flow *flow)
{
    session_count_earlier(flow, &command->tuple);

    __u32 seen = READ_ONCE(flow->passed_up);

    if (command->datagrams == UNLIMITED) {
        __sync_fetch_and_or(&flow->passed_up, OFFLOADED);
        return true;
    }
    return seen / PASSED_UP_ONE <= command->datagrams &&
           __sync_val_compare_and_swap(&flow->passed_up, seen, seen | OFFLOADED) == seen;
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
        return result_of(flow_count_client(flow, &command->tuple, UNLIMITED));
    case OP_CARRY:
        return done_if(flow->state == FLOW_OPEN && count_sent_datagrams(command, flow));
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
    return result_of(
        client_take(command->flow.service, client,
                    command->opcode == OP_TAKE_CLIENT ? service->max_per_client : UNLIMITED, step));
}

VERIFIED_ONCE(int run_command(__u32 index))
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

    enum command_result result = change_flow(command, flow);

    if (index) /* A queued command gets no answer. */
        return result;
    command->flow = *flow;
    /* An entry is reused as soon as it is deleted, which a new SYN may have done meanwhile. */
    return command->flow.generation == command->generation || command->opcode == OP_DROP
               ? result
               : COMMAND_GONE;
}

PROGRAM("syscall", int penstock_order([[maybe_unused]] void *context))
{
    const struct flow_command *command = entry_at(&commands, 0);

    for (__u32 index = 1; command && index <= QUEUED_COMMANDS_MAX && index <= command->queued;
         index++)
        run_command(index);
    return run_command(0);
}

VERIFIED_ONCE(int send_frame(struct __sk_buff *skb, __u32 index))
{
    const struct tx_frame *frame = entry_at(&tx_batch, index);

    if (!frame)
        return -1;

    /* See load_bounded(). */
    __u64 last = frame->size - 1;

    barrier_var(last);
    if (last >= sizeof(frame->frame) ||
        (skb->len != last + 1 && bpf_skb_change_tail(skb, last + 1, 0)) ||
        bpf_skb_store_bytes(skb, 0, frame->frame, last + 1, 0))
        return -1;
    skb->mark = frame->mark;
    return (int)bpf_clone_redirect(skb, LOOPBACK_IFINDEX, 0);
}

/*
 * Sends small frames in one system call. The kernel then takes them through each stage together,
 * which is faster than one by one. The daemon runs it on a blank frame, with the count in cb[0].
 */
PROGRAM("tc", int penstock_post(struct __sk_buff *skb))
{
    __u32 count = skb->cb[0];

    for (__u32 index = 0; index < INJECT_BATCH && index < count; index++)
        send_frame(skb, index);
    return 0;
}
