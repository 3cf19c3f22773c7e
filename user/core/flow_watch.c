#include "core/flow_watch.h"

#include <sys/param.h>

#include "core/admission.h"
#include "core/closing.h"
#include "core/flood.h"
#include "core/half_closed.h"
#include "core/hold.h"
#include "core/idle.h"
#include "core/service.h"
#include "core/ticket.h"
#include "core/udp_forwarded.h"
#include "health/fitness.h"

/* Longer than the half second in which Linux answers only one probe. */
#define DOUBT_PAUSE_MS 600

static const struct flow *ordered_flow(const struct ticket *ticket)
{
    return &ticket->service->conductor->programs.command->flow;
}

static void note_answer(const struct ticket *ticket)
{
    struct backend *backend = ticket_target(ticket);

    backend->path.answered_at = ticket->service->conductor->loop.now;
    fitness_connect_succeeded(backend);
}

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
    struct conductor *conductor = ticket->service->conductor;
    uint64_t after = ticket->service->config->probe_after;
    uint64_t interval = probe_interval(after);
    uint64_t client = flow_time_since(flow->client.heard, conductor->loop.now);
    uint64_t backend = flow_time_since(flow->backend.heard, conductor->loop.now);
    uint64_t longest = MAX(client, backend);
    uint32_t since_probe = (uint32_t)conductor->loop.now - ticket->probed_at;

    if (longest < after) {
        ticket->probes = 0;
        /* Rounded up, so that the timers of many idle flows share a wake-up. */
        return roundup(conductor->loop.now + after - longest + 1, interval / 16);
    }
    if (ticket->probes && since_probe < interval)
        return conductor->loop.now + interval - since_probe;
    if (ticket->probes == PROBES_MAX && longest >= vanish_time(after)) {
        flow_watch_abort(ticket, ENDING_VANISHED);
        return NEVER;
    }
    ticket->probes = MIN(ticket->probes + 1, PROBES_MAX);
    ticket->probed_at = (uint32_t)conductor->loop.now;
    if (client >= after)
        inject_probe(&conductor->injector, &ticket->client, flow, true);
    if (backend >= after)
        inject_probe(&conductor->injector, &ticket->client, flow, false);
    return conductor->loop.now + interval;
}

void flow_watch_on_idle_timer(struct ticket *ticket)
{
    const struct flow *flow = ordered_flow(ticket);

    flow_watch_review(ticket);

    uint64_t probe = ticket->phase == PHASE_FORWARDED ? probe_if_silent(ticket, flow) : NEVER;
    uint64_t half_closed = probe == NEVER ? 0 : half_closed_judge(ticket, flow);

    if (half_closed)
        idle_judge_traffic(ticket, ticket_traffic(ticket, flow), MIN(probe, half_closed));
}

void flow_watch_on_answered_timer(struct ticket *ticket)
{
    uint64_t now = ticket->service->conductor->loop.now;

    flow_watch_review(ticket);
    if (ticket->phase != PHASE_ANSWERED)
        return;
    if (now >= ticket->opening->since + HANDSHAKE_TIMEOUT_MS)
        flood_give_up(ticket);
    else
        ticket_set_timer(ticket, now + HANDSHAKE_PROMPT_MS);
}

void flow_watch_review(struct ticket *ticket)
{
    uint64_t now = ticket->service->conductor->loop.now;
    const struct flow *flow = ordered_flow(ticket);

    if (ticket_order(ticket, OP_REVIEW) == COMMAND_GONE) {
        flow_watch_on_closed(ticket, NULL);
    } else if (flow_has_ended(flow->state)) {
        flow_watch_on_closed(ticket, flow);
    } else if (flow->state == FLOW_OPEN && ticket->phase != PHASE_FORWARDED) {
        note_answer(ticket);
        count_served(ticket);
        ticket_end_opening(ticket);
        ticket_enter(ticket, PHASE_FORWARDED, now + ticket->service->config->probe_after);
        idle_retime(ticket);
    } else if (flow->state == FLOW_ANSWERED && ticket->phase != PHASE_ANSWERED) {
        note_answer(ticket);
        ticket->opening->since = now - flow_time_since(flow->client.heard, now);
        ticket_enter(ticket, PHASE_ANSWERED, now + HANDSHAKE_PROMPT_MS);
        flood_watch(ticket);
    }
    if (ticket->phase == PHASE_FORWARDED && !ticket_is_session(ticket))
        half_closed_retime(ticket, flow);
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

static void reset_both_ends(const struct ticket *ticket, const struct flow *flow)
{
    inject_reset(&ticket->service->conductor->injector, &ticket->client, flow, false);
    inject_reset(&ticket->service->conductor->injector, &ticket->client, flow, true);
}

static enum ending ending_of(const struct ticket *ticket, const struct flow *flow)
{
    switch (flow ? flow->state : FLOW_FINISHED) {
    case FLOW_BACKEND_RESET:
        return ENDING_BACKEND_RESET;
    case FLOW_CLIENT_RESET:
        return flow->marks & MARK_OPENED ? ENDING_CLIENT_RESET : ENDING_ABANDONED;
    case FLOW_CLIENT_FULL:
        return ENDING_REFUSED;
    case FLOW_ABORTED:
        return ticket->ending;
    default:
        return ENDING_FINISHED;
    }
}

void flow_watch_on_closed(struct ticket *ticket, const struct flow *flow)
{
    struct service *service = ticket->service;
    bool opened = !flow || flow->marks & MARK_OPENED;

    ticket->ending = ending_of(ticket, flow);
    if (ticket_is_session(ticket)) {
        forwarded_on_closed(ticket, flow);
        return;
    }
    /* The end of an old connection says nothing of whether new ones are taken. */
    if (ticket->phase == PHASE_CONNECTING)
        note_answer(ticket);
    if (opened)
        count_served(ticket);
    if (flow)
        hold_note_answer(ticket, flow->longest_answer);
    service->totals.abandoned += ticket->ending == ENDING_ABANDONED;
    if (flow && ticket->ending == ENDING_REFUSED) {
        ticket->refusal = REFUSAL_CLIENT_FULL;
        service_count_refusal(service, REFUSAL_CLIENT_FULL);
        reset_both_ends(ticket, flow);
    }
    ticket_disconnect(ticket, flow);
    if (flow && flow_was_cut_short(flow)) {
        closing_begin_flow(ticket, flow);
        return;
    }
    port_pool_give(ticket->pool, ticket->port, history_of(flow), service->conductor->loop.now);
    ticket_finish(ticket);
}

void flow_watch_on_doubt(struct ticket *ticket, const struct flow *flow)
{
    struct conductor *conductor = ticket->service->conductor;
    uint16_t mss = topology_mss(&conductor->topology, &ticket->client, &flow->plan.back);

    if (mss && mss < flow->plan.mss)
        inject_too_big(&conductor->injector, &ticket->client, flow, mss);
    inject_probe(&conductor->injector, &ticket->client, flow, true);
    inject_probe(&conductor->injector, &ticket->client, flow, false);
    /* The next review lets the forwarder doubt again. */
    ticket_set_timer(ticket, MIN(ticket->timer.node.key, conductor->loop.now + DOUBT_PAUSE_MS));
}

void flow_watch_adopt(struct ticket *ticket)
{
    if (ticket_is_session(ticket))
        ticket_enter(ticket, PHASE_FORWARDED, ticket->service->conductor->loop.now);
    else if (ticket->opening)
        ticket_enter(ticket, PHASE_CONNECTING, NEVER);
    else /* Spread out, since the flows of a crashed daemon may all be due for probes. */
        ticket_enter(ticket, PHASE_FORWARDED,
                     ticket->service->conductor->loop.now +
                         ticket->generation % ticket->service->config->probe_after);
    flow_watch_review(ticket);
}

bool flow_watch_give_up(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;

    if (ticket_order(ticket, OP_GIVE_UP) != COMMAND_DONE) {
        flow_watch_review(ticket);
        return false;
    }
    inject_reset(&conductor->injector, &ticket->client, ordered_flow(ticket), false);
    /* At once: if the client is real, its next SYN is then a new arrival. */
    ticket_order(ticket, OP_FORGET);
    port_pool_give(ticket->pool, ticket->port, (struct port_history){}, conductor->loop.now);
    ticket->pool = NULL;
    ticket_end(ticket, ENDING_UNANSWERED);
    return true;
}

void flow_watch_abort(struct ticket *ticket, enum ending ending)
{
    ticket->ending = ending;
    if (ticket_order(ticket, OP_ABORT) != COMMAND_DONE) {
        flow_watch_review(ticket);
        return;
    }

    const struct flow flow = *ordered_flow(ticket);
    struct injector *injector = &ticket->service->conductor->injector;

    if (!ticket_is_session(ticket) && !flow_only_client_closed(&flow))
        inject_reset(injector, &ticket->client, &flow, false);
    /* A reset could make it discard what it has yet to read. */
    if (!ticket_is_session(ticket) && ending != ENDING_HALF_CLOSED)
        inject_reset(injector, &ticket->client, &flow, true);
    flow_watch_on_closed(ticket, &flow);
}

/* A route that is missing may come back, so the flow keeps its hop. IPsec takes the hop away. */
static uint16_t hop_after_change(struct route route, uint16_t before)
{
    return route.relay_reason == RELAY_REASON_ROUTE ? before : route.hop;
}

void flow_watch_reroute(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct flow *flow = &conductor->programs.command->flow;
    const struct tuple *client = &ticket->client;
    const struct tuple *back = &ticket->pool->key;
    struct route outward = topology_route_to(&conductor->topology, client);
    struct route inward = topology_route_to(&conductor->topology, back);
    uint16_t client_hop = hop_after_change(outward, ticket->client_hop);
    uint16_t backend_hop = hop_after_change(inward, ticket->backend_hop);

    if (client_hop == ticket->client_hop && backend_hop == ticket->backend_hop)
        return;
    flow->client.hop = ticket->client_hop = client_hop;
    flow->backend.hop = ticket->backend_hop = backend_hop;
    ticket_order(ticket, OP_REROUTE);
    if (!client_hop || !backend_hop)
        flow_watch_abort(ticket, ENDING_CUT_OFF);
}
