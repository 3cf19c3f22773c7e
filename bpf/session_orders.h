/* The daemon's orders about UDP sessions. */
#pragma once

#include "session.h"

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
        session_absorb_glimpse(&command->flow, &command->tuple);

    if (metadata)
        command->metadata = *metadata;
    return bpf_map_update_elem(&sessions, &command->tuple, &command->flow, BPF_NOEXIST)
               ? COMMAND_NO_ROOM
               : COMMAND_DONE;
}

ALWAYS_INLINE bool carry_datagrams(const struct flow_command *command, struct flow *flow)
{
    if (!session_owe(flow, command->datagrams))
        return false;
    session_note(flow, true, command->flow.client.bytes, command->flow.active);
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
    carry_datagrams(command, flow);
    flow_own_place(flow, true);
    flow_move(flow, FLOW_HELD, FLOW_OPEN);
}

ALWAYS_INLINE bool offload_session(const struct flow_command *command, struct flow *flow)
{
    session_absorb_glimpse(flow, &command->tuple);

    __u32 seen = READ_ONCE(flow->passed_up);

    if (command->datagrams == UNLIMITED) {
        __sync_fetch_and_or(&flow->passed_up, OFFLOADED);
        return true;
    }
    return seen / PASSED_UP_ONE <= command->datagrams &&
           __sync_val_compare_and_swap(&flow->passed_up, seen, seen | OFFLOADED) == seen;
}
