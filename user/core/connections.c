#include "core/connections.h"

#include <sys/param.h>

#include "core/capacity.h"
#include "core/closing.h"
#include "core/dispatch.h"
#include "core/flow_watch.h"
#include "core/guarding.h"
#include "core/slab.h"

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
    if (ticket_is(ticket, IS_ESTABLISHED))
        return running_state_of(ticket, flow);
    if (ticket_is(ticket, IS_CLOSING))
        return ticket->phase == PHASE_ABSORBING ? CONNECTION_ABSORBING : CONNECTION_CLOSING;
    if (ticket_is(ticket, IS_ARRIVING) || ticket->phase == PHASE_ANSWERED)
        return CONNECTION_HANDSHAKE;
    return ticket_is(ticket, IS_QUEUED) ? CONNECTION_WAITING : CONNECTION_CONNECTING;
}

static enum lane lane_of(const struct ticket *ticket)
{
    if (ticket_is(ticket, IS_QUEUED) && !ticket_is(ticket, HAS_RELAY))
        return LANE_AUTO;
    if (ticket_is(ticket, IS_CLOSING))
        return ticket->pool ? LANE_KERNEL : LANE_RELAY;
    return ticket_is(ticket, ON_KERNEL_LANE) ? LANE_KERNEL : LANE_RELAY;
}

static void describe(const struct ticket *ticket, const struct flow *flow,
                     struct connection_view *view)
{
    const struct backend *backend = ticket->sched.director ? ticket_target(ticket) : NULL;
    const struct tuple *client = &ticket->client;
    struct relay_traffic traffic = ticket_traffic(ticket, flow);
    uint64_t now = ticket_now(ticket);

    *view = (struct connection_view){.id = id_of(ticket),
                                     .client = {client->remote, client->remote_port, 0},
                                     .listen = {client->local, client->local_port, 0},
                                     .state = state_of(ticket, flow),
                                     .lane = lane_of(ticket),
                                     .heavy = ticket->heavy,
                                     .udp = client->protocol == IPPROTO_UDP,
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

    return (ticket_is(ticket, IS_OPEN) || closing) &&
           (!filter->id || filter->id == id_of(ticket)) &&
           (!query->service || query->service == ticket->service) &&
           (!query->backend || is_of(query->backend, ticket->sched.director) ||
            is_of(query->backend, ticket->sched.sorter)) &&
           connections_filter_takes(filter, &ticket->client);
}

static void list_if_matching(struct ticket *ticket, const struct connection_query *query,
                             struct connection_page *page)
{
    bool forwarded = ticket_is(ticket, ON_KERNEL_LANE);
    struct flow flow;

    if (!matches(ticket, query) || (forwarded && !flow_watch_review(ticket, &flow)))
        return;
    if (ticket->phase == PHASE_RELAYING)
        relay_note_progress(ticket->relay);
    describe(ticket, forwarded ? &flow : NULL, &page->at[page->count++]);
    if (query->kill && ticket_is(ticket, IS_CLOSING))
        closing_cut_short(ticket);
    else if (query->kill)
        ticket_cut(ticket, ENDING_KILLED);
}

void connections_list(struct services *services, const struct connection_query *query,
                      struct connection_page *page)
{
    uint32_t capacity = services->tickets->capacity;
    uint64_t end = MIN((uint64_t)page->cursor + TICKETS_PER_PAGE, capacity);

    if (page->cursor & GUARD_CURSOR) {
        guarding_list(services->guards, query, page);
        return;
    }
    for (page->count = 0; page->cursor < end && page->count < CONNECTION_PAGE_SIZE;) {
        struct ticket *ticket = ticket_at(services->tickets, page->cursor);

        if (ticket)
            list_if_matching(ticket, query, page);
        ticket_pack(services->tickets, page->cursor++);
    }
    if (page->cursor >= capacity)
        page->cursor = guards_are_loaded(services->guards) && !query->backend ? GUARD_CURSOR : 0;
}

static void cut_if_relayed(struct ticket *ticket, void *)
{
    if (ticket->phase == PHASE_ABSORBING && ticket->relay)
        closing_cut_short(ticket);
    else if (ticket_is(ticket, IS_OPEN) && !ticket_is(ticket, ON_KERNEL_LANE))
        ticket_cut(ticket, ENDING_STOPPED);
}

void connections_cut_relayed(struct tickets *tickets)
{
    tickets_walk(tickets, (struct ticket_walk){.visit = cut_if_relayed});
}

/* The report of an orderly close may have lain in the ring for a while. */
static uint64_t end_time(const struct ticket *ticket, const struct flow *flow)
{
    uint64_t now = ticket_now(ticket);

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
    struct event_queue *events = service->events;
    bool ran = ticket->sched.state == TICKET_RUNNING;
    uint64_t age = end_time(ticket, flow) - ticket->sched.arrived;
    uint64_t wait = ran ? ticket->waited : age;

    if (ran && ticket->ending != ENDING_UNANSWERED && ticket->ending != ENDING_REFUSED) {
        histogram_add(&service->totals.durations, age - wait);
        capacity_note_end(backend_of_sched(ticket->sched.director), age - wait,
                          has_succeeded(ticket, flow));
    }
    if (!service->config->log_connections && !events->subscribed)
        return;

    struct event_record record = {.for_the_log = service->config->log_connections,
                                  .end = {.ending = ticket->ending,
                                          .refusal = ticket->refusal,
                                          .wait_ms = wait,
                                          .duration_ms = age - wait}};

    describe(ticket, flow, &record.end.connection);
    event_queue_put(events, &record);
}
