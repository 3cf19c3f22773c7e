#include "daemon/adopt.h"

#include <bpf/bpf.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/pins.h"
#include "core/backend.h"
#include "core/backend_set.h"
#include "core/closing.h"
#include "core/flow_watch.h"
#include "core/hold.h"
#include "core/listeners.h"
#include "core/reports.h"
#include "core/service.h"
#include "core/ticket.h"
#include "datapath/access_sets.h"
#include "datapath/gate.h"

struct pinned_slot {
    struct closing_key key;
    struct closing_slot slot;
};

struct adoption {
    struct conductor *conductor;
    const struct config *config;
    struct pinned_slot *slots; /* as they were before this daemon added any */
    size_t slot_count;
    uint32_t live;
};

/* A flow to a sorter's own address knows its director only by name. */
static struct backend_key director_named(const struct config *config, const char *service,
                                         uint32_t tag)
{
    for (size_t i = 0; i < config->service_count; i++) {
        const struct service_config *settings = &config->services[i];

        for (size_t j = 0; strcmp(settings->name, service) == 0 && j < settings->director_count;
             j++)
            if (backend_tag(settings->directors[j].name) == tag && !settings->directors[j].host)
                return (struct backend_key){.endpoint = settings->directors[j].endpoint};
    }
    return (struct backend_key){.tag = tag};
}

static void take_slots(struct ticket *ticket, struct backend_key director,
                       const struct backend_key *sorter)
{
    struct service *service = ticket->service;

    ticket->heavy = sorter != NULL;
    ticket->sched.state = TICKET_RUNNING;
    ticket->sched.director = &roster_find(service, director)->sched;
    ticket->sched.sorter = sorter ? &roster_find(service, *sorter)->sched : NULL;
    sched_adopt(&service->sched, &ticket->sched);
}

static struct ticket *ticket_for_flow(const struct adoption *adoption, const struct tuple *client,
                                      const struct flow *flow)
{
    struct conductor *conductor = adoption->conductor;
    struct service *service = conductor->service_at[flow->service];
    struct ticket *ticket = ticket_new(service, client, flow->generation);
    const struct flow_plan *plan = &flow->plan;
    struct endpoint target = {plan->back.remote, plan->back.remote_port, 0};
    struct backend_key director = {.endpoint = target, .tag = plan->director};
    struct backend_key sorter = {.sorter = true, .tag = plan->sorter};

    if (plan->to_sorter) {
        director = director_named(adoption->config, service->config->name, plan->director);
        sorter.endpoint = target;
    }
    if (flow->state == FLOW_ANSWERED)
        ticket_begin_opening(ticket, plan->heavy);
    ticket->sched.arrived = plan->arrived * 1000ULL;
    ticket->client_hop = flow->client.hop;
    ticket->backend_hop = flow->backend.hop;
    take_slots(ticket, director, plan->heavy ? &sorter : NULL);
    ticket_adopt_port(conductor, ticket, &plan->back, true);
    hold_note_answer(ticket, flow->longest_answer);
    return ticket;
}

static void adopt_live(const struct adoption *adoption, const struct tuple *client,
                       const struct flow *flow)
{
    struct conductor *conductor = adoption->conductor;
    struct ticket *ticket = ticket_for_flow(adoption, client, flow);
    uint32_t id = ticket->id;

    topology_check_address(&conductor->topology, &client->local);
    topology_check_address(&conductor->topology, &flow->plan.back.local);
    if (ticket_is_session(ticket)) {
        conductor->programs.command->datagrams = UNLIMITED;
        ticket_order(ticket, OP_OFFLOAD);
    }
    flow_watch_adopt(ticket);
    doze_if_settled(conductor, id);
}

static bool keeps_its_port(const struct programs *programs, const struct flow *flow)
{
    struct return_path path;

    return bpf_map_lookup_elem(programs->map.returns, &flow->plan.back, &path) == 0 &&
           path.generation == flow->generation;
}

/*
 * A flow that was reset and has no pinned slot is one that the last daemon had finished with, or
 * never heard of. Asking the backend again is harmless. Returns whether the flow is still needed.
 */
static bool adopt_reset(const struct adoption *adoption, const struct tuple *client,
                        const struct flow *flow)
{
    const struct programs *programs = &adoption->conductor->programs;
    const struct closing_key key = {*client, flow->generation};
    struct closing_slot slot;

    if (client->protocol != IPPROTO_TCP || !flow_was_cut_short(flow) ||
        !keeps_its_port(programs, flow))
        return false;
    if (bpf_map_lookup_elem(programs->map.closing, &key, &slot) == 0)
        return slot.step != CLOSING_HOLD;

    struct ticket *ticket = ticket_for_flow(adoption, client, flow);

    ticket->ending = flow->state == FLOW_CLIENT_RESET ? ENDING_CLIENT_RESET : ENDING_KILLED;
    ticket_order(ticket, OP_REVIEW);
    closing_begin_flow(ticket, flow);
    return true;
}

static void collect_slot(void *context, const void *key, const void *slot)
{
    struct adoption *adoption = context;
    size_t count = adoption->slot_count++;

    if (powerof2(count))
        adoption->slots = must_resize(adoption->slots, count * 2 + 1, sizeof(*adoption->slots));
    adoption->slots[count] =
        (struct pinned_slot){*(const struct closing_key *)key, *(const struct closing_slot *)slot};
}

static void adopt_slot(struct conductor *conductor, const struct pinned_slot *pinned)
{
    const struct closing_slot *slot = &pinned->slot;
    struct service *service = conductor->service_at[slot->service % SERVICES_MAX];

    if (!service) {
        bpf_map_delete_elem(conductor->programs.map.closing, &pinned->key);
        return;
    }

    struct ticket *ticket = ticket_new(service, &pinned->key.client, pinned->key.generation);
    struct return_path path = {ticket->client, ticket->generation, ticket->id};

    ticket->sched.arrived = slot->arrived * 1000ULL;
    take_slots(ticket, slot->director, slot->heavy ? &slot->sorter : NULL);
    if (slot->kernel_lane && slot->step != CLOSING_HOLD) {
        ticket_adopt_port(conductor, ticket, &slot->closing.back, true);
        bpf_map_update_elem(conductor->programs.map.returns, &slot->closing.back, &path, BPF_ANY);
    }
    closing_resume(ticket, slot);
}

static void visit_flow(void *context, const void *client, const void *value)
{
    struct adoption *adoption = context;
    struct programs *programs = &adoption->conductor->programs;
    struct flow flow = *(const struct flow *)value;

    /* Its client sends the SYN again, and arrives anew. */
    if (flow.state == FLOW_CONNECTING) {
        programs_order(programs, OP_RECALL, client, flow.generation);
        flow = programs->command->flow;
    }
    if (flow_is_live(flow.state) && adoption->conductor->service_at[flow.service]) {
        adopt_live(adoption, client, &flow);
        adoption->live++;
        return;
    }
    if (adoption->conductor->service_at[flow.service] && adopt_reset(adoption, client, &flow))
        return;

    bool quarantined = flow.plan.back.protocol == IPPROTO_UDP && flow.state != FLOW_FINISHED;

    programs->command->flow.plan.back = quarantined ? (struct tuple){} : flow.plan.back;
    programs_order(programs, flow_has_ended(flow.state) ? OP_FORGET : OP_DROP, client,
                   flow.generation);
}

static void visit_return_path(void *context, const void *back, const void *value)
{
    const struct conductor *conductor = context;
    const struct return_path *path = value;

    if (!ticket_exists(conductor, path->ticket, path->generation))
        bpf_map_delete_elem(conductor->programs.map.returns, back);
}

static void visit_session_return(void *context, const void *back, const void *value)
{
    struct conductor *conductor = context;
    const struct return_path *path = value;

    if (!ticket_exists(conductor, path->ticket, path->generation))
        ticket_quarantine(conductor, back, path);
}

static void visit_client(void *context, const void *key, const void *value)
{
    struct conductor *conductor = context;
    const struct client_key *client = key;
    const struct count *count = value;

    conductor->programs.command->flow.service = client->service;
    if (count->open != count->forwarded)
        programs_order(&conductor->programs, OP_RECOUNT_CLIENT,
                       &(struct tuple){.remote = client->network}, 0);
}

/* Who had an address tells which service a renamed one is. */
static void visit_listener(void *context, const void *endpoint, const void *value)
{
    struct conductor *conductor = context;
    const struct listener_state *state = value;
    struct listener *listener = listeners_find(conductor, endpoint);

    if (listener)
        listener->service = conductor->service_at[state->service % SERVICES_MAX];
    gate_assign(&conductor->programs, endpoint, NULL);
}

int adopt(struct conductor *conductor, const struct config *config)
{
    struct programs *programs = &conductor->programs;
    const struct service_config defaults = config_default_service();
    struct adoption adoption = {.conductor = conductor, .config = config};

    for (uint32_t index = 0; index < SERVICES_MAX; index++) {
        const char *name = programs->services[index].name;

        if (*name)
            service_new(conductor, index, name, service_settings_in(config, name, &defaults));
    }
    reports_discard(conductor);
    access_sets_sweep(programs);

    int error = map_walk(programs->map.closing, collect_slot, &adoption);

    error = error ? error : map_walk(programs->map.flows, visit_flow, &adoption);
    error = error ? error : map_walk(programs->map.sessions, visit_flow, &adoption);
    /* Before the slots: a held session's ticket has no port, and must not pass for its owner. */
    error =
        error ? error : map_walk(programs->map.session_returns, visit_session_return, conductor);
    for (size_t i = 0; i < adoption.slot_count; i++)
        adopt_slot(conductor, &adoption.slots[i]);
    free(adoption.slots);
    error = error ? error : map_walk(programs->map.returns, visit_return_path, conductor);
    error = error ? error : map_walk(programs->map.clients, visit_client, conductor);
    error = error ? error : map_walk(programs->map.listeners, visit_listener, conductor);
    if (error)
        return log_failure(error, "cannot read the pinned connections");
    /* No flow is left that could still pass its place to the forwarder. */
    count_keep_forwarded(&conductor->state->places.count);
    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        if (conductor->service_at[index])
            count_keep_forwarded(&programs->services[index].places.count);
    if (adoption.live)
        log_line("adopted %u connections", adoption.live);
    return 0;
}
