#include "datapath/flows.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <errno.h>
#include <sched.h>

#define COUNT_CLIENT_TRIES 8

static struct flow_command command_for(struct flow_id id, enum opcode opcode)
{
    return (struct flow_command){.opcode = opcode,
                                 .generation = id.generation,
                                 .tuple = *id.client,
                                 .flow.plan.ticket = id.ticket};
}

static int run(struct programs *programs, struct flow_command *command)
{
    static const int errors[] = {
        [COMMAND_GONE] = -ENOENT, [COMMAND_DECLINED] = -EBUSY, [COMMAND_NO_ROOM] = -ENOSPC};

    return errors[programs->run(programs, command)];
}

static int run_plain(struct flow_id id, enum opcode opcode, struct flow *flow)
{
    struct flow_command command = command_for(id, opcode);
    int error = run(id.programs, &command);

    if (flow)
        *flow = command.flow;
    return error;
}

int flow_read(struct flow_id id, struct flow *flow)
{
    return run_plain(id, OP_REVIEW, flow);
}

int flow_recall(struct flow_id id, struct flow *flow)
{
    return run_plain(id, OP_RECALL, flow);
}

void flow_hand_back(struct flow_id id)
{
    run_plain(id, OP_HAND_BACK, NULL);
}

int flow_give_up(struct flow_id id, struct flow *flow)
{
    return run_plain(id, OP_GIVE_UP, flow);
}

int flow_abort(struct flow_id id, struct flow *flow)
{
    return run_plain(id, OP_ABORT, flow);
}

void flow_drop(struct flow_id id)
{
    run_plain(id, OP_DROP, NULL);
}

static struct flow_command with_route(struct flow_id id, enum opcode opcode,
                                      const struct flow_plan *plan, struct flow_hops hops)
{
    return (struct flow_command){
        .opcode = opcode,
        .generation = id.generation,
        .tuple = *id.client,
        .flow = {.plan = *plan, .client.hop = hops.client, .backend.hop = hops.backend}};
}

void flow_launch(struct flow_id id, const struct flow_plan *plan, struct flow_hops hops)
{
    *programs_enqueue(id.programs) = with_route(id, OP_LAUNCH, plan, hops);
}

void flow_reroute(struct flow_id id, struct flow_hops hops)
{
    struct flow_command command = with_route(id, OP_REROUTE, &(struct flow_plan){}, hops);

    run(id.programs, &command);
}

void flow_forget_later(struct flow_id id, const struct tuple *back)
{
    *programs_enqueue(id.programs) =
        with_route(id, OP_FORGET, &(struct flow_plan){.back = *back}, (struct flow_hops){});
}

void flow_forget(struct flow_id id, const struct tuple *back)
{
    flow_forget_later(id, back);
    programs_run_queued(id.programs);
}

int flow_watch_return(struct flow_id id, const struct tuple *back)
{
    struct return_path path = {*id.client, id.generation, id.ticket};

    id.programs->ports->of[ntohs(back->local_port)] |= PORT_SOURCE;
    return bpf_map_update_elem(id.programs->map.returns, back, &path, BPF_ANY) ? -ENOSPC : 0;
}

int flow_enter_session(struct flow_id id, uint32_t service, struct datagram_metadata *metadata,
                       struct flow *flow)
{
    struct flow_command command = command_for(id, OP_ENTER);

    command.flow.service = service;

    int error = run(id.programs, &command);

    *metadata = command.metadata;
    *flow = command.flow;
    return error;
}

static int run_counting(struct flow_id id, struct flow_command command, struct datagram_count sent)
{
    command.datagrams = sent.datagrams;
    command.flow.client.bytes = sent.bytes;
    command.flow.active = sent.ticks;
    return run(id.programs, &command);
}

int flow_open_session(struct flow_id id, const struct flow_plan *plan, struct flow_hops hops,
                      struct datagram_count sent, bool client_is_counted)
{
    struct flow_command command = with_route(id, OP_LAUNCH, plan, hops);

    command.flow.marks = client_is_counted ? MARK_CLIENT_COUNTED : 0;
    return run_counting(id, command, sent);
}

int flow_count_datagrams(struct flow_id id, struct datagram_count sent)
{
    return run_counting(id, command_for(id, OP_CARRY), sent);
}

int flow_offload(struct flow_id id, uint32_t read)
{
    return run_counting(id, command_for(id, OP_OFFLOAD),
                        (struct datagram_count){.datagrams = read});
}

/* Counting fails for a moment while another CPU deletes the client's empty count. */
static int count_client(struct programs *programs, struct flow_command wanted)
{
    for (int tries = 1;; tries++) {
        struct flow_command command = wanted;
        int error = run(programs, &command);

        if (error != -ENOSPC || tries == COUNT_CLIENT_TRIES)
            return error;
        sched_yield();
    }
}

static struct flow_command for_client(enum opcode opcode, uint32_t service,
                                      const struct address *client)
{
    return (struct flow_command){
        .opcode = opcode, .tuple.remote = *client, .flow.service = service};
}

int client_count_take(struct programs *programs, uint32_t service, const struct address *client)
{
    return count_client(programs, for_client(OP_TAKE_CLIENT, service, client));
}

int client_count_add(struct programs *programs, uint32_t service, const struct address *client)
{
    return count_client(programs, for_client(OP_COUNT_CLIENT, service, client));
}

int flow_count_client(struct flow_id id)
{
    return count_client(id.programs, command_for(id, OP_COUNT_FLOW));
}

void client_count_release(struct programs *programs, uint32_t service, const struct address *client)
{
    count_client(programs, for_client(OP_RELEASE_CLIENT, service, client));
}

void client_count_repair(struct programs *programs, uint32_t service, const struct address *client)
{
    count_client(programs, for_client(OP_RECOUNT_CLIENT, service, client));
}

void closing_slot_save(struct flow_id id, const struct closing_slot *slot)
{
    bpf_map_update_elem(id.programs->map.closing, &(struct closing_key){*id.client, id.generation},
                        slot, BPF_ANY);
}

int closing_slot_read(struct flow_id id, struct closing_slot *slot)
{
    return bpf_map_lookup_elem(id.programs->map.closing,
                               &(struct closing_key){*id.client, id.generation}, slot);
}

void closing_slot_delete(struct flow_id id)
{
    bpf_map_delete_elem(id.programs->map.closing, &(struct closing_key){*id.client, id.generation});
}
