#include "lifecycle/adopt.h"

#include <bpf/bpf.h>

#include "base/log.h"
#include "conductor/backend.h"
#include "conductor/flow_watch.h"
#include "conductor/listeners.h"
#include "conductor/reports.h"
#include "conductor/roster.h"
#include "conductor/service.h"
#include "conductor/ticket.h"
#include "kernel/access_sets.h"
#include "kernel/gate.h"
#include "kernel/pins.h"

struct adoption {
    struct conductor *conductor;
    const struct config *config;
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

static void take_slots(struct ticket *ticket, const struct flow_plan *plan,
                       const struct config *config)
{
    struct service *service = ticket->service;
    struct endpoint target = {plan->back.remote, plan->back.remote_port, 0};
    struct backend_key director = {.endpoint = target, .tag = plan->director};
    struct backend_key sorter = {.sorter = true, .tag = plan->sorter};

    if (plan->to_sorter) {
        director = director_named(config, service->config->name, plan->director);
        sorter.endpoint = target;
    }
    ticket->sched.state = TICKET_RUNNING;
    ticket->sched.director = &roster_find(service, director)->sched;
    ticket->sched.sorter = plan->heavy ? &roster_find(service, sorter)->sched : NULL;
    sched_adopt(&service->sched, &ticket->sched);
}

static void adopt_live(const struct adoption *adoption, const struct tuple *client,
                       const struct flow *flow)
{
    struct conductor *conductor = adoption->conductor;
    struct ticket *ticket =
        ticket_new(conductor->service_at[flow->service], client, flow->generation);
    uint32_t id = ticket->id;

    if (flow->state == FLOW_ANSWERED)
        ticket_begin_opening(ticket, flow->plan.heavy);
    ticket->heavy = flow->plan.heavy;
    ticket->sched.arrived = flow->plan.arrived * 1000ULL;
    ticket->client_hop = flow->client.hop;
    ticket->backend_hop = flow->backend.hop;
    take_slots(ticket, &flow->plan, adoption->config);
    ticket_adopt_port(conductor, ticket, &flow->plan.back, true);
    topology_check_address(&conductor->topology, &client->local);
    topology_check_address(&conductor->topology, &flow->plan.back.local);
    if (ticket_is_session(ticket)) {
        conductor->programs.order->datagrams = UNLIMITED;
        ticket_order(ticket, ORDER_ENTRUST);
    }
    flow_watch_adopt(ticket);
    doze_if_settled(conductor, id);
}

static void visit_flow(void *context, const void *client, const void *value)
{
    const struct adoption *adoption = context;
    struct programs *programs = &adoption->conductor->programs;
    struct flow flow = *(const struct flow *)value;

    /* Its client sends the SYN again, and arrives anew. */
    if (flow.state == FLOW_CONNECTING) {
        programs_order(programs, ORDER_RECALL, client, flow.generation);
        flow = programs->order->flow;
    }
    if (flow_is_live(flow.state) && adoption->conductor->service_at[flow.service]) {
        adopt_live(adoption, client, &flow);
        return;
    }
    bool quarantined = flow.plan.back.protocol == IPPROTO_UDP && flow.state != FLOW_FINISHED;

    programs->order->flow.plan.back = quarantined ? (struct tuple){0} : flow.plan.back;
    programs_order(programs, flow_has_ended(flow.state) ? ORDER_FORGET : ORDER_DROP, client,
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

    conductor->programs.order->flow.service = client->service;
    if (count->open != count->forwarded)
        programs_order(&conductor->programs, ORDER_RECOUNT_CLIENT,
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
    struct adoption adoption = {conductor, config};

    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        if (*programs->services[index].name)
            service_new(conductor, index, programs->services[index].name, &config->services[0]);
    reports_discard(conductor);
    access_sets_sweep(programs);

    int error = map_walk(programs->map.flows, visit_flow, &adoption);

    error = error ? error : map_walk(programs->map.sessions, visit_flow, &adoption);

    uint32_t adopted = conductor->tickets.count;

    error =
        error ? error : map_walk(programs->map.session_returns, visit_session_return, conductor);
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
    if (adopted)
        log_line("adopted %u connections", adopted);
    return 0;
}
