#include "daemon/adopt.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/log.h"
#include "base/pins.h"
#include "config/array.h"
#include "core/backend_set.h"
#include "core/closing.h"
#include "core/flow_watch.h"
#include "datapath/access.h"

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
            if (hash_name(settings->directors[j].name) == tag && !settings->directors[j].host)
                return (struct backend_key){.endpoint = settings->directors[j].endpoint};
    }
    return (struct backend_key){.tag = tag};
}

/* What both a flow and a pinned slot say of their ticket. `sorter` may be NULL. */
static struct ticket running_ticket(struct service *service, const struct closing_key *key,
                                    uint32_t arrived, struct backend_key director,
                                    const struct backend_key *sorter)
{
    return (struct ticket){
        .service = service,
        .client = key->client,
        .id = ANY_TICKET_ID,
        .generation = key->generation,
        .heavy = sorter,
        .owns_port = true,
        .sched = {.director = &backend_set_find(service, director)->sched,
                  .sorter = sorter ? &backend_set_find(service, *sorter)->sched : NULL,
                  .arrived = arrived * 1000ULL,
                  .state = TICKET_RUNNING}};
}

static struct ticket *ticket_for_flow(const struct adoption *adoption, const struct tuple *client,
                                      const struct flow *flow)
{
    struct service *service = adoption->conductor->services.by_index[flow->service];
    const struct flow_plan *plan = &flow->plan;
    struct endpoint target = {plan->back.remote, plan->back.remote_port, 0};
    struct backend_key director = {.endpoint = target, .tag = plan->director};
    struct backend_key sorter = {.sorter = true, .tag = plan->sorter};

    if (plan->to_sorter) {
        director = director_named(adoption->config, service->config->name, plan->director);
        sorter.endpoint = target;
    }

    struct ticket known = running_ticket(service, &(struct closing_key){*client, flow->generation},
                                         plan->arrived, director, plan->heavy ? &sorter : NULL);

    known.hops = (struct flow_hops){flow->client.hop, flow->backend.hop};

    struct ticket *ticket = ticket_restore(service->tickets, &known, &plan->back);

    backend_note_answer(ticket_target(ticket), flow->longest_answer);
    return ticket;
}

static void adopt_live(const struct adoption *adoption, const struct tuple *client,
                       const struct flow *flow)
{
    struct ticket *ticket = ticket_for_flow(adoption, client, flow);
    uint64_t now = ticket_now(ticket);

    if (pool_kind_of(client) == POOL_UDP) {
        flow_offload(ticket_flow(ticket), UNLIMITED);
        ticket_resume(ticket, PHASE_UDP_FORWARDED, now);
    } else if (flow->state == FLOW_ANSWERED) {
        ticket_begin_handshake(ticket);
        ticket_resume(ticket, PHASE_CONNECTING, NEVER);
    } else {
        /* Spread out, since the flows of a crashed daemon may all be due for probes. */
        ticket_resume(ticket, PHASE_FORWARDED,
                      now + ticket->generation % ticket->service->config->probe_after);
    }
    flow_watch_review(ticket, &(struct flow){});
    ticket_pack(&adoption->conductor->tickets, ticket->id);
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
    struct programs *programs = &adoption->conductor->datapath.programs;
    struct closing_slot slot;

    if (client->protocol != IPPROTO_TCP || !flow_was_cut_short(flow) ||
        !keeps_its_port(programs, flow))
        return false;
    if (closing_slot_read((struct flow_id){programs, client, flow->generation, 0}, &slot) == 0)
        return slot.step != CLOSING_HOLD;

    struct ticket *ticket = ticket_for_flow(adoption, client, flow);

    ticket->ending = flow->state == FLOW_CLIENT_RESET ? ENDING_CLIENT_RESET : ENDING_KILLED;
    ticket_resume(ticket, PHASE_ENDED, NEVER);
    flow_read(ticket_flow(ticket), NULL);
    closing_begin_flow(ticket, flow);
    return true;
}

static void collect_slot(void *context, const void *key, const void *slot)
{
    struct adoption *adoption = context;

    APPEND(adoption->slots, adoption->slot_count) =
        (struct pinned_slot){*(const struct closing_key *)key, *(const struct closing_slot *)slot};
}

static void adopt_slot(struct conductor *conductor, const struct pinned_slot *pinned)
{
    const struct closing_slot *slot = &pinned->slot;
    struct service *service = conductor->services.by_index[slot->service % SERVICES_MAX];

    if (!service) {
        closing_slot_delete((struct flow_id){&conductor->datapath.programs, &pinned->key.client,
                                             pinned->key.generation, 0});
        return;
    }

    bool has_port = slot->kernel_lane && slot->step != CLOSING_HOLD;
    struct ticket known = running_ticket(service, &pinned->key, slot->arrived, slot->director,
                                         slot->heavy ? &slot->sorter : NULL);
    struct ticket *ticket = ticket_restore(service->tickets, &known,
                                           has_port ? &slot->closing.back : &(struct tuple){});

    ticket_resume(ticket, PHASE_ENDED, NEVER);
    if (has_port)
        flow_watch_return(ticket_flow(ticket), &slot->closing.back);
    closing_resume(ticket, slot);
}

static void visit_flow(void *context, const void *client, const void *value)
{
    struct adoption *adoption = context;
    struct flow flow = *(const struct flow *)value;
    struct flow_id id = {&adoption->conductor->datapath.programs, client, flow.generation, 0};

    /* Its client sends the SYN again, and arrives anew. */
    if (flow.state == FLOW_CONNECTING && flow_recall(id, &flow) == -ENOENT)
        return;
    if (flow_is_live(flow.state) && adoption->conductor->services.by_index[flow.service]) {
        adopt_live(adoption, client, &flow);
        adoption->live++;
        return;
    }
    if (adoption->conductor->services.by_index[flow.service] &&
        adopt_reset(adoption, client, &flow))
        return;

    /* A session's return path stays, so that visit_session_return() keeps its port from others. */
    bool lingers = pool_kind_of(client) == POOL_UDP && flow.state != FLOW_FINISHED;

    if (flow_has_ended(flow.state))
        flow_forget_later(id, lingers ? &(struct tuple){} : &flow.plan.back);
    else
        flow_drop(id);
}

static void visit_return_path(void *context, const void *back, const void *value)
{
    const struct conductor *conductor = context;
    const struct return_path *path = value;

    if (!ticket_exists(&conductor->tickets, path->ticket, path->generation))
        bpf_map_delete_elem(conductor->datapath.programs.map.returns, back);
}

static void visit_session_return(void *context, const void *back, const void *value)
{
    struct conductor *conductor = context;
    const struct return_path *path = value;
    struct ticket known = {.client = path->client,
                           .id = ANY_TICKET_ID,
                           .generation = path->generation,
                           .owns_port = true};

    if (!ticket_exists(&conductor->tickets, path->ticket, path->generation))
        ticket_linger(&conductor->tickets, ticket_restore(&conductor->tickets, &known, back),
                      conductor->loop.now + UDP_LINGER_MS);
}

static void visit_client(void *context, const void *key, const void *value)
{
    struct conductor *conductor = context;
    const struct client_key *client = key;
    const struct count *count = value;

    if (count->open != count->forwarded)
        client_count_repair(&conductor->datapath.programs, client->service, &client->network);
}

/* Who had an address tells which service a renamed one is. */
static void visit_listener(void *context, const void *endpoint, const void *value)
{
    struct conductor *conductor = context;
    const struct listener_state *state = value;
    struct listener *listener = listeners_find(&conductor->listeners, endpoint);

    if (listener)
        listener->service = conductor->services.by_index[state->service % SERVICES_MAX];
    gate_remove(&conductor->datapath.programs, endpoint);
}

int adopt(struct conductor *conductor, const struct config *config)
{
    struct programs *programs = &conductor->datapath.programs;
    const struct service_config defaults = config_default_service();
    struct adoption adoption = {.conductor = conductor, .config = config};

    if (programs->unavailable)
        return 0;
    for (uint32_t index = 0; index < SERVICES_MAX; index++) {
        const char *name = programs->services[index].name;

        if (*name)
            service_new(&conductor->services, index, name,
                        service_settings_in(config, name, &defaults));
    }
    /* Nobody listens to reports yet, so this drops those that the last daemon left. */
    datapath_drain(&conductor->datapath);
    access_sets_sweep(programs);

    int error = map_walk(programs->map.closing, collect_slot, &adoption);

    error = error ?: map_walk(programs->map.flows, visit_flow, &adoption);
    error = error ?: map_walk(programs->map.sessions, visit_flow, &adoption);
    programs_run_queued(programs);
    /* Before the slots: a held session's ticket has no port, and must not pass for its owner. */
    error = error ?: map_walk(programs->map.session_returns, visit_session_return, conductor);
    for (size_t i = 0; i < adoption.slot_count; i++)
        adopt_slot(conductor, &adoption.slots[i]);
    free(adoption.slots);
    error = error ?: map_walk(programs->map.returns, visit_return_path, conductor);
    error = error ?: map_walk(programs->map.clients, visit_client, conductor);
    error = error ?: map_walk(programs->map.listeners, visit_listener, conductor);
    if (error)
        return log_failure(error, "cannot read the pinned connections");
    /* No flow is left that could still pass its place to the forwarder. */
    count_keep_forwarded(&conductor->services.places->count);
    for (const struct service *service = conductor->services.list; service; service = service->next)
        count_keep_forwarded(&service->state->places.count);
    if (adoption.live)
        log_line("adopted %u connections", adoption.live);
    return 0;
}
