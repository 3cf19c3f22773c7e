#include "core/arrival.h"

#include <unistd.h>

#include "core/admission.h"
#include "core/dispatch.h"
#include "core/listeners.h"
#include "core/relay_lane.h"
#include "datapath/datapath.h"

static bool is_from_proxy(const struct ticket *ticket)
{
    const struct service_config *config = ticket->service->config;

    for (size_t i = 0; i < config->proxy_count; i++)
        if (prefix_contains(&config->proxies[i], &ticket->client.remote))
            return true;
    return false;
}

void arrival_reset_held(struct ticket *ticket, enum ending ending)
{
    datapath_reset_syn(ticket->service->datapath, &ticket->client, &ticket->handshake->syn);
    ticket_end(ticket, ending);
}

void arrival_on_handshake_timer(struct ticket *ticket)
{
    uint64_t deadline = ticket->handshake->since + HANDSHAKE_TIMEOUT_MS;

    if (ticket_now(ticket) >= deadline) {
        flood_give_up(ticket);
        return;
    }
    flood_watch(ticket);
    ticket_set_timer(ticket, deadline);
}

static void await_handshake(struct ticket *ticket, enum relay_reason reason)
{
    ticket->handshake->relay_reason = reason;
    ticket->handshake->since = ticket_now(ticket);
    sched_set_ready(&ticket->service->sched, &ticket->sched, false);
    ticket_step(ticket, EVENT_LEFT_TO_LISTENER, ticket_now(ticket) + HANDSHAKE_PROMPT_MS);
}

void arrival_hand_back(struct ticket *ticket, enum relay_reason reason)
{
    /* With its listener closed, a ticket has the kernel lane or nothing. */
    if (!listeners_find_for(ticket->service->all->listeners, &ticket->client)) {
        if (ticket->sched.state == TICKET_WAITING)
            ticket_set_timer(ticket, admission_queue_deadline(ticket));
        else
            ticket_cut(ticket, ENDING_CUT_OFF);
        return;
    }
    flow_hand_back(ticket_flow(ticket));
    datapath_repeat_syn(ticket->service->datapath, &ticket->client, &ticket->handshake->syn);
    await_handshake(ticket, reason);
}

void arrival_on_hold_timer(struct ticket *ticket)
{
    if (ticket_now(ticket) >= admission_queue_deadline(ticket))
        admission_on_queue_timeout(ticket);
    else
        arrival_hand_back(ticket, RELAY_REASON_WAITED);
}

static void admit_held(struct ticket *ticket)
{
    const struct syn *syn = &ticket->handshake->syn;
    enum relay_reason reason =
        datapath_judge_arrival(ticket->service->datapath, &ticket->client, syn->ifindex);

    ticket_step(ticket, EVENT_SYN_HELD, NEVER);
    if (is_from_proxy(ticket))
        reason = RELAY_REASON_PROXY;
    if (reason != NO_RELAY_REASON || ticket->service->flood.proving) {
        arrival_hand_back(ticket, reason != NO_RELAY_REASON ? reason : RELAY_REASON_FLOOD);
        return;
    }

    enum refusal refusal = syn->ttl <= 1 ? REFUSAL_HOP_LIMIT : admission_join_queue(ticket);

    if (refusal == ADMITTED)
        admission_wait(ticket);
    else
        admission_refuse(ticket, refusal);
}

void arrival_on_syn(struct services *services, const struct report *report)
{
    const struct arrival *arrival = &report->arrival;
    struct programs *programs = &services->datapath->programs;
    struct service *service = services->by_index[arrival->service];

    /* There is no service if it was removed while the gate was at work on this SYN. */
    if (!service || !tickets_have_room(services->tickets, POOL_TCP)) {
        flow_drop((struct flow_id){programs, &report->tuple, report->generation, 0});
        places_release(&programs->services[arrival->service].places, services->places,
                       count_step(1, 0));
        if (service && arrival->relay_reason == NO_RELAY_REASON) {
            service_count_refusal(service, REFUSAL_POOL_FULL);
            datapath_reset_syn(services->datapath, &report->tuple, &arrival->syn);
        }
        return;
    }

    struct ticket *ticket = ticket_new(service, &report->tuple, report->generation, arrival->heavy);

    ticket->owns_place = ticket->owns_flow = true;
    ticket_begin_handshake(ticket);
    flood_on_arrival(service);
    if (arrival->relay_reason != NO_RELAY_REASON) {
        await_handshake(ticket, arrival->relay_reason);
        return;
    }
    ticket->handshake->syn = arrival->syn;
    admit_held(ticket);
}

static void admit_accepted(struct ticket *ticket)
{
    struct service *service = ticket->service;
    enum refusal refusal = admission_admit(ticket, true);

    if (refusal != ADMITTED) {
        admission_refuse(ticket, refusal);
    } else if (ticket->sched.state == TICKET_RUNNING) {
        relay_lane_start(ticket);
    } else {
        sched_set_ready(&service->sched, &ticket->sched, true);
        admission_wait(ticket);
        if (ticket->handshake->queued &&
            service->config->queue_timeout > service->config->probe_after)
            relay_lane_keep_alive(ticket);
    }
}

static void await_header(struct ticket *ticket)
{
    enum refusal refusal = admission_take_place(ticket, true);

    if (refusal != ADMITTED) {
        admission_refuse(ticket, refusal);
        return;
    }
    ticket->handshake->relay_reason = RELAY_REASON_PROXY;
    relay_expect_header(ticket->relay, true);
    ticket_step(ticket, EVENT_HEADER_EXPECTED, ticket_now(ticket) + HANDSHAKE_TIMEOUT_MS);
}

void arrival_on_accept(const struct listener *listener, struct relays *relays, int fd,
                       const struct tuple *client)
{
    struct service *service = listener->service;

    /* The report of this connection's SYN is ahead of it, as are closes that make room for it. */
    datapath_drain(service->datapath);
    service->loop->events++;

    struct ticket *ticket = ticket_in_handshake(service->tickets, client);

    if (!ticket && !tickets_have_room(service->tickets, POOL_TCP)) {
        service_count_refusal(service, REFUSAL_POOL_FULL);
        close(fd);
        return;
    }
    if (!ticket) {
        ticket = ticket_new(service, client, arc4random(), listener->socket.state.heavy);
        ticket_begin_handshake(ticket);
        ticket->handshake->relay_reason =
            datapath_unreported_reason(service->datapath, service->index);
        service->flood.proven_in_window++;
    }
    ticket_step(ticket, EVENT_ACCEPTED, NEVER);
    ticket_drop_flow(ticket);
    flood_unwatch(ticket);
    if (loop_has_descriptors(service->loop, 2))
        ticket_set_relay(ticket, relay_open(relays, fd, ticket));
    else
        close(fd);
    if (!ticket->relay)
        admission_refuse(ticket, REFUSAL_NO_DESCRIPTORS);
    else if (is_from_proxy(ticket))
        await_header(ticket);
    else
        admit_accepted(ticket);
}

void arrival_read_header(struct ticket *ticket)
{
    char bytes[PROXY_HEADER_READ_MAX];
    struct tuple named = ticket->client;
    bool ended;
    size_t size = relay_peek(ticket->relay, bytes, sizeof(bytes), &ended);
    int header = proxy_header_read(bytes, size, &named);

    if (header <= 0) {
        if (size == 0 && ended)
            admission_abandon(ticket);
        else if (header < 0 || ended || size == sizeof(bytes))
            admission_refuse(ticket, REFUSAL_PROXY_HEADER);
        return;
    }
    relay_skip(ticket->relay, (size_t)header);
    relay_expect_header(ticket->relay, false);
    ticket->client.remote = named.remote;
    ticket->client.remote_port = named.remote_port;
    ticket->handshake->destination = (struct endpoint){named.local, named.local_port, 0};
    ticket->handshake->has_header = true;
    ticket_step(ticket, EVENT_HEADER_READ, NEVER);
    /* A proxy's own check closes here, and no later event would say so. */
    if (ended && size == (size_t)header)
        admission_abandon(ticket);
    else
        admit_accepted(ticket);
}

void arrival_on_header_timer(struct ticket *ticket)
{
    admission_refuse(ticket, REFUSAL_PROXY_HEADER);
}
