#include "core/connections.h"

#include <sys/param.h>

#include "core/admission.h"
#include "core/backend.h"
#include "core/capacity.h"
#include "core/closing.h"
#include "core/flow_watch.h"
#include "core/guarding.h"
#include "core/kernel_lane.h"
#include "core/ticket.h"
#include "core/udp_relayed.h"

#define TICKETS_PER_PAGE 16384
#define ID_TICKET_BITS 28
#define ID_GENERATION_MASK 0x3fff

static uint64_t id_of(const struct ticket *ticket)
{
    return (uint64_t)((ticket->generation & ID_GENERATION_MASK) + 1) << ID_TICKET_BITS | ticket->id;
}

static enum connection_state running_state_of(const struct ticket *ticket, const struct flow *flow)
{
    enum relay_side closed = ticket->relay ? relay_closed_side(ticket->relay) : RELAY_NEITHER;

    if (closed == RELAY_BACKEND || (flow && flow_end_has_closed(flow, true)))
        return CONNECTION_BACKEND_CLOSED;
    if (closed == RELAY_CLIENT || (flow && flow_end_has_closed(flow, false)))
        return CONNECTION_CLIENT_CLOSED;
    return CONNECTION_RUNNING;
}

static enum connection_state state_of(const struct ticket *ticket, const struct flow *flow)
{
    switch (ticket->phase) {
    case PHASE_HELD:
    case PHASE_WAITING:
        return CONNECTION_WAITING;
    case PHASE_HANDSHAKE:
    case PHASE_GREETING:
    case PHASE_ANSWERED:
        return CONNECTION_HANDSHAKE;
    case PHASE_CONNECTING:
    case PHASE_DIALING:
        return CONNECTION_CONNECTING;
    case PHASE_ABSORBING:
        return CONNECTION_ABSORBING;
    case PHASE_CONFIRMING:
    case PHASE_HOLDING:
        return CONNECTION_CLOSING;
    default:
        return running_state_of(ticket, flow);
    }
}

static enum lane lane_of(const struct ticket *ticket)
{
    if (ticket->phase == PHASE_HELD ||
        (ticket_is_session(ticket) && ticket->phase == PHASE_WAITING))
        return LANE_AUTO;
    if (ticket_is_closing(ticket))
        return ticket->pool ? LANE_KERNEL : LANE_RELAY;
    return ticket_on_kernel_lane(ticket) ? LANE_KERNEL : LANE_RELAY;
}

static void describe(const struct ticket *ticket, const struct flow *flow,
                     struct connection_view *view)
{
    const struct backend *backend = ticket->sched.director ? ticket_target(ticket) : NULL;
    const struct tuple *client = &ticket->client;
    struct relay_traffic traffic = ticket_traffic(ticket, flow);
    uint64_t now = ticket->service->conductor->loop.now;

    *view = (struct connection_view){.id = id_of(ticket),
                                     .client = {client->remote, client->remote_port, 0},
                                     .listen = {client->local, client->local_port, 0},
                                     .state = state_of(ticket, flow),
                                     .lane = lane_of(ticket),
                                     .heavy = ticket->heavy,
                                     .udp = ticket_is_session(ticket),
                                     .age_ms = now - ticket->sched.arrived,
                                     .idle_ms = now - MIN(now, traffic.active),
                                     .bytes_from_client = traffic.from_client,
                                     .bytes_to_client = traffic.from_backend};
    memcpy(view->service, ticket->service->config->name, sizeof(view->service));
    if (backend) {
        memcpy(view->backend, backend->config.name, sizeof(view->backend));
        view->backend_address = backend->config.endpoint;
    }
}

static bool is_of(const struct backend *wanted, struct sched_backend *slot)
{
    const struct backend *backend = backend_of_sched(slot);

    return backend && (backend == wanted || backend->parent == wanted);
}

bool connections_filter_takes(const struct connection_filter *filter, const struct tuple *client)
{
    return (!filter->client || prefix_contains(filter->client, &client->remote)) &&
           (!filter->client_port || filter->client_port == client->remote_port);
}

static bool matches(const struct ticket *ticket, const struct connection_query *query)
{
    const struct connection_filter *filter = query->filter;

    /* To free a slot that the backend may be using takes a `kill` that names it. */
    bool closing = closing_lasts(ticket) && (!query->kill || filter->id);

    return (ticket_is_open(ticket) || closing) && (!filter->id || filter->id == id_of(ticket)) &&
           (!query->service || query->service == ticket->service) &&
           (!query->backend || is_of(query->backend, ticket->sched.director) ||
            is_of(query->backend, ticket->sched.sorter)) &&
           connections_filter_takes(filter, &ticket->client);
}

static void list_if_matching(struct ticket *ticket, const struct connection_query *query,
                             struct connection_page *page)
{
    if (matches(ticket, query) && ticket_on_kernel_lane(ticket))
        flow_watch_review(ticket);
    if (!matches(ticket, query))
        return;
    if (ticket->phase == PHASE_RELAYING && ticket->relay)
        relay_note_progress(ticket->relay);
    describe(ticket,
             ticket_on_kernel_lane(ticket) ? &ticket->service->conductor->programs.command->flow
                                           : NULL,
             &page->at[page->count++]);
    if (query->kill && ticket_is_closing(ticket))
        closing_cut_short(ticket);
    else if (query->kill)
        connections_cut(ticket, ENDING_KILLED);
}

void connections_list(struct conductor *conductor, const struct connection_query *query,
                      struct connection_page *page)
{
    uint32_t capacity = conductor->tickets.capacity;
    uint64_t end = MIN((uint64_t)page->cursor + TICKETS_PER_PAGE, capacity);

    if (page->cursor & GUARD_CURSOR) {
        guarding_list(conductor->guards, query, page);
        return;
    }
    for (page->count = 0; page->cursor < end && page->count < CONNECTION_PAGE_SIZE;) {
        struct ticket *ticket = ticket_at(conductor, page->cursor);

        if (ticket)
            list_if_matching(ticket, query, page);
        doze_if_settled(conductor, page->cursor++);
    }
    if (page->cursor >= capacity)
        page->cursor = guards_are_loaded(conductor->guards) && !query->backend ? GUARD_CURSOR : 0;
}

void connections_cut(struct ticket *ticket, enum ending ending)
{
    if (ticket->phase == PHASE_CONNECTING)
        kernel_lane_recall(ticket);
    if (ticket_on_kernel_lane(ticket))
        flow_watch_abort(ticket, ending);
    else if (ticket->relay && (ticket->phase == PHASE_DIALING || ticket->phase == PHASE_RELAYING))
        closing_begin_relay(ticket, ending);
    else if (ticket_is_session(ticket) && ticket->phase == PHASE_RELAYING)
        relayed_end(ticket, ending);
    else
        admission_turn_away(ticket, ending);
}

static void cut_if_relayed(struct ticket *ticket, void *)
{
    if (ticket->phase == PHASE_ABSORBING && ticket->relay)
        closing_cut_short(ticket);
    else if (ticket_is_open(ticket) && !ticket_on_kernel_lane(ticket))
        connections_cut(ticket, ENDING_STOPPED);
}

void connections_cut_relayed(struct conductor *conductor)
{
    tickets_walk(conductor, (struct ticket_walk){.visit = cut_if_relayed});
}

/* The report of an orderly close may have lain in the ring for a while. */
static uint64_t end_time(const struct ticket *ticket, const struct flow *flow)
{
    uint64_t now = ticket->service->conductor->loop.now;

    if (!flow || flow->state != FLOW_FINISHED)
        return now;

    uint64_t ago =
        MIN(flow_time_since(flow->client.heard, now), flow_time_since(flow->backend.heard, now));

    return MAX(now - ago, ticket->sched.arrived + ticket->waited);
}

static bool has_succeeded(const struct ticket *ticket, const struct flow *flow)
{
    return (ticket->ending == ENDING_FINISHED || ticket->ending == ENDING_EXPIRED) &&
           ticket_traffic(ticket, flow).from_backend > 0;
}

void connections_record_end(const struct ticket *ticket, const struct flow *flow)
{
    struct service *service = ticket->service;
    struct event_queue *event_queue = &service->conductor->event_queue;
    bool ran = ticket->sched.state == TICKET_RUNNING;
    uint64_t age = end_time(ticket, flow) - ticket->sched.arrived;
    uint64_t wait = ran ? ticket->waited : age;

    if (ran && ticket->ending != ENDING_UNANSWERED && ticket->ending != ENDING_REFUSED) {
        histogram_add(&service->totals.durations, age - wait);
        capacity_note_end(backend_of_sched(ticket->sched.director), age - wait,
                          has_succeeded(ticket, flow));
    }
    if (!service->config->log_connections && !event_queue->subscribed)
        return;

    struct event_record record = {.for_the_log = service->config->log_connections,
                                  .end = {.ending = ticket->ending,
                                          .refusal = ticket->refusal,
                                          .wait_ms = wait,
                                          .duration_ms = age - wait}};

    describe(ticket, flow, &record.end.connection);
    event_queue_put(event_queue, &record);
}
