#include "core/flow_watch.h"

#include <errno.h>
#include <sys/param.h>

#include "core/closing.h"
#include "core/dispatch.h"
#include "core/half_closed.h"
#include "core/idle.h"
#include "datapath/datapath.h"

/* Longer than the half second in which Linux answers only one probe. */
#define PROBE_PAUSE_MS 600

static void count_served(struct ticket *ticket)
{
    struct backend *backend = ticket_target(ticket);

    if (ticket->phase == PHASE_FORWARDED)
        return;
    ticket->service->totals.served.kernel++;
    backend->served++;
}

/* Returns when to look again, or NEVER if it has ended the flow. */
static uint64_t probe_if_silent(struct ticket *ticket, const struct flow *flow)
{
    uint64_t after = ticket->service->config->probe_after;
    uint64_t interval = probe_interval(after);
    uint64_t client = flow_time_since(flow->client.heard, ticket_now(ticket));
    uint64_t backend = flow_time_since(flow->backend.heard, ticket_now(ticket));
    uint64_t longest = MAX(client, backend);
    uint32_t since_probe = (uint32_t)ticket_now(ticket) - ticket->probed_at;

    if (longest < after) {
        ticket->probes = 0;
        /* Rounded up, so that the timers of many idle flows share a wake-up. */
        return roundup(ticket_now(ticket) + after - longest + 1, interval / 16);
    }
    if (ticket->probes && since_probe < interval)
        return ticket_now(ticket) + interval - since_probe;
    if (ticket->probes == PROBES_MAX && longest >= vanish_time(after)) {
        flow_watch_cut(ticket, ENDING_VANISHED);
        return NEVER;
    }
    ticket->probes = MIN(ticket->probes + 1, PROBES_MAX);
    ticket->probed_at = (uint32_t)ticket_now(ticket);
    if (client >= after)
        inject_probe(&ticket->service->datapath->injector, &ticket->client, flow, true);
    if (backend >= after)
        inject_probe(&ticket->service->datapath->injector, &ticket->client, flow, false);
    return ticket_now(ticket) + interval;
}

void flow_watch_on_idle_timer(struct ticket *ticket)
{
    struct flow flow;
    uint64_t probe = flow_watch_review(ticket, &flow) ? probe_if_silent(ticket, &flow) : NEVER;
    uint64_t half_closed = probe == NEVER ? 0 : half_closed_judge(ticket, &flow);

    if (half_closed)
        idle_judge_traffic(ticket, flow_watch_traffic(ticket, &flow), MIN(probe, half_closed));
}

void flow_watch_on_answered_timer(struct ticket *ticket)
{
    uint64_t now = ticket_now(ticket);

    if (!flow_watch_review(ticket, &(struct flow){}) || ticket->phase != PHASE_ANSWERED)
        return;
    if (now >= ticket->handshake->since + HANDSHAKE_TIMEOUT_MS)
        flood_give_up(ticket);
    else
        ticket_set_timer(ticket, now + HANDSHAKE_PROMPT_MS);
}

bool flow_watch_review(struct ticket *ticket, struct flow *flow)
{
    uint64_t now = ticket_now(ticket);
    int error = flow_read(ticket_flow(ticket), flow);

    if (error && error != -ENOENT) {
        ticket_set_timer_sooner(ticket, now + HANDSHAKE_PROMPT_MS);
        return false;
    }
    if (error || flow_has_ended(flow->state)) {
        ticket_on_flow_end(ticket, error ? NULL : flow);
        return false;
    }
    if (flow->state == FLOW_OPEN && !ticket_is(ticket, IS_ESTABLISHED)) {
        health_note_answer(ticket_target(ticket));
        count_served(ticket);
        ticket_step(ticket, EVENT_ESTABLISHED, now + ticket->service->config->probe_after);
        ticket_end_handshake(ticket);
        idle_retime(ticket);
    } else if (flow->state == FLOW_ANSWERED && ticket->phase == PHASE_CONNECTING) {
        health_note_answer(ticket_target(ticket));
        ticket->handshake->since = now - flow_time_since(flow->client.heard, now);
        ticket_step(ticket, EVENT_ANSWERED, now + HANDSHAKE_PROMPT_MS);
        flood_watch(ticket);
    }
    if (ticket->phase == PHASE_FORWARDED)
        half_closed_retime(ticket, flow);
    return true;
}

/* A SYN and a FIN each take a sequence number. The client's SYN is not counted to begin with. */
static uint64_t payload_of(const struct flow *flow, bool backend)
{
    uint64_t acked = backend ? flow->backend.bytes : flow->client.bytes;

    return acked - MIN(acked, backend + !!(flow->marks & MARK_FIN_ACKED << backend));
}

struct relay_traffic flow_watch_traffic(const struct ticket *ticket, const struct flow *flow)
{
    if (!flow || !(flow->marks & MARK_OPENED))
        return (struct relay_traffic){.active = ticket->sched.arrived};
    return (struct relay_traffic){
        payload_of(flow, false), payload_of(flow, true),
        MAX(ticket->sched.arrived, flow_time_of(flow->active, ticket_now(ticket))),
        flow->client_spoke_last};
}

static struct port_history history_of(const struct flow *flow)
{
    if (!flow || flow->state != FLOW_FINISHED || flow->marks & MARK_CLIENT_CLOSED_FIRST)
        return (struct port_history){};
    return (struct port_history){
        flipped(flow->client.fin, flow->plan.flips, FLIP_SEQUENCE),
        flow->fin_timestamp ? flipped(flow->fin_timestamp, flow->plan.flips, FLIP_TIMESTAMP) : 0,
        true};
}

void flow_watch_on_end(struct ticket *ticket, const struct flow *flow)
{
    struct service *service = ticket->service;
    bool opened = !flow || flow->marks & MARK_OPENED;

    /* The end of an old connection says nothing of whether new ones are taken. */
    if (ticket->phase == PHASE_CONNECTING)
        health_note_answer(ticket_target(ticket));
    if (opened)
        count_served(ticket);
    if (flow)
        backend_note_answer(ticket_target(ticket), flow->longest_answer);
    service->totals.abandoned += ticket->ending == ENDING_ABANDONED;
    if (flow && ticket->ending == ENDING_REFUSED) {
        ticket->refusal = REFUSAL_CLIENT_FULL;
        service_count_refusal(service, REFUSAL_CLIENT_FULL);
        inject_resets(&service->datapath->injector, &ticket->client, flow);
    }
    ticket_disconnect(ticket, flow);
    if (flow && flow_was_cut_short(flow)) {
        closing_begin_flow(ticket, flow);
        return;
    }
    ticket_free_port(ticket, history_of(flow));
    ticket_finish(ticket);
}

void flow_watch_on_probe_request(struct ticket *ticket, const struct flow *flow)
{
    struct topology *topology = &ticket->service->datapath->topology;
    uint16_t outward = topology_route_to(topology, &ticket->client).mss;
    uint16_t inward = topology_route_to(topology, &flow->plan.back).mss;
    uint16_t mss = MIN(outward, inward);

    if (mss && mss < flow->plan.mss)
        inject_too_big(&ticket->service->datapath->injector, &ticket->client, flow, mss);
    inject_probe(&ticket->service->datapath->injector, &ticket->client, flow, true);
    inject_probe(&ticket->service->datapath->injector, &ticket->client, flow, false);
    /* The next review lets the forwarder ask again. */
    ticket_set_timer(ticket, MIN(ticket->timer.node.key, ticket_now(ticket) + PROBE_PAUSE_MS));
}

bool flow_watch_give_up(struct ticket *ticket)
{
    struct flow flow;

    if (flow_give_up(ticket_flow(ticket), &flow)) {
        flow_watch_review(ticket, &flow);
        return false;
    }
    inject_reset(&ticket->service->datapath->injector, &ticket->client, &flow, false);
    /* At once: if the client is real, its next SYN is then a new arrival. */
    flow_forget(ticket_flow(ticket), &flow.plan.back);
    ticket_drop_port(ticket, (struct port_history){});
    ticket_end(ticket, ENDING_UNANSWERED);
    return true;
}

void flow_watch_cut(struct ticket *ticket, enum ending ending)
{
    struct injector *injector = &ticket->service->datapath->injector;
    struct flow flow;

    ticket->ending = ending;
    if (flow_abort(ticket_flow(ticket), &flow)) {
        flow_watch_review(ticket, &flow);
        return;
    }
    if (!flow_only_client_closed(&flow))
        inject_reset(injector, &ticket->client, &flow, false);
    /* A reset could make the client discard what it has yet to read. */
    if (ending != ENDING_HALF_CLOSED)
        inject_reset(injector, &ticket->client, &flow, true);
    flow_watch_on_end(ticket, &flow);
}

/* A route that is missing may come back, so the flow keeps its hop. IPsec takes the hop away. */
static uint16_t hop_after_change(struct route route, uint16_t before)
{
    return route.relay_reason == RELAY_REASON_ROUTE ? before : route.hop;
}

void flow_watch_reroute(struct ticket *ticket)
{
    struct topology *topology = &ticket->service->datapath->topology;
    struct flow_hops hops = {
        hop_after_change(topology_route_to(topology, &ticket->client), ticket->hops.client),
        hop_after_change(topology_route_to(topology, &ticket->pool->key), ticket->hops.backend)};

    if (hops.client == ticket->hops.client && hops.backend == ticket->hops.backend)
        return;
    ticket->hops = hops;
    flow_reroute(ticket_flow(ticket), hops);
    /* A SYN that has had no answer yet is left to time out, and may then go by relay. */
    if ((!hops.client || !hops.backend) && flow_watch_review(ticket, &(struct flow){}) &&
        ticket->phase != PHASE_CONNECTING)
        ticket_cut(ticket, ENDING_CUT_OFF);
}
