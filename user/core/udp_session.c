#include "core/udp_session.h"

#include <sys/param.h>

#include "base/memory.h"
#include "core/admission.h"
#include "core/connections.h"
#include "core/reports.h"
#include "core/service.h"
#include "core/ticket.h"
#include "core/udp_forwarded.h"
#include "core/udp_relayed.h"
#include "core/udp_trials.h"
#include "datapath/inject_udp.h"

/* As Linux limits its own: a thousand a second, in bursts of fifty. */
#define REFUSAL_BURST_MS 50

void session_attach(struct ticket *ticket, struct session_facts facts)
{
    struct session *session = must_calloc(1, sizeof(*session));

    session->ticket = ticket;
    session->facts = facts;
    ticket->session = session;
    HASH_ADD_KEYPTR(hh, ticket->service->conductor->sessions.by_client, &ticket->client,
                    sizeof(ticket->client), session);
}

void session_detach(struct ticket *ticket)
{
    struct session *session = ticket->session;

    if (!session)
        return;
    while (session->held)
        free(session_next_held(ticket));
    if (session->event)
        relayed_close(ticket);
    else if (ticket->pool)
        forwarded_untrack(ticket);
    HASH_DEL(ticket->service->conductor->sessions.by_client, session);
    free(session);
    ticket->session = NULL;
}

static void count_held(struct ticket *ticket, const struct held *held, int sign)
{
    ticket->session->held_count += sign;
    ticket->session->held_bytes += sign * held->datagram.size;
    ticket->service->conductor->sessions.held_bytes += sign * (sizeof(*held) + held->datagram.size);
}

void session_hold(struct ticket *ticket, struct datagram datagram)
{
    struct session *session = ticket->session;
    size_t all = ticket->service->conductor->sessions.held_bytes;

    /* Waiters elsewhere must not cost a session with a free slot its datagrams. */
    if (session->held_count == HELD_DATAGRAMS_MAX ||
        session->held_bytes + datagram.size > HELD_BYTES_MAX ||
        (all + datagram.size > ALL_HELD_BYTES_MAX && sched_has_queue(&ticket->service->sched))) {
        ticket->service->totals.datagrams_dropped++;
        return;
    }

    struct held *held = must_resize(NULL, 1, sizeof(*held) + datagram.size);

    held->datagram = (struct datagram){held->data, datagram.size, datagram.fragment_size};
    memcpy(held->data, datagram.data, datagram.size);
    DL_APPEND(session->held, held);
    count_held(ticket, held, +1);
}

struct held *session_next_held(struct ticket *ticket)
{
    struct held *held = ticket->session->held;

    if (held) {
        DL_DELETE(ticket->session->held, held);
        count_held(ticket, held, -1);
    }
    return held;
}

void session_tell_refused(struct conductor *conductor, const struct tuple *client)
{
    uint64_t *spent_until = &conductor->sessions.refusals_spent_until;

    if (!conductor->ebpf || *spent_until >= conductor->loop.now + REFUSAL_BURST_MS)
        return;
    *spent_until = MAX(*spent_until, conductor->loop.now) + 1;
    inject_unreachable(&conductor->injector, topology_route_to(&conductor->topology, client).hop,
                       client);
}

void session_start(struct ticket *ticket)
{
    if (trials_would_repeat(ticket)) {
        sched_put_back(&ticket->service->sched, &ticket->sched);
        admission_wait(ticket);
        return;
    }

    enum relay_reason relay_reason = forwarded_start(ticket);

    if (relay_reason != NO_RELAY_REASON)
        relayed_start(ticket, relay_reason);
}

void session_on_timer(struct ticket *ticket)
{
    if (ticket->phase == PHASE_FORWARDED)
        forwarded_on_timer(ticket);
    else if (ticket->phase == PHASE_RELAYING)
        relayed_on_timer(ticket);
    else
        admission_refuse(ticket, REFUSAL_QUEUE_TIMEOUT);
}

void session_retime(struct ticket *ticket)
{
    if (ticket->phase == PHASE_WAITING)
        admission_wait(ticket);
    else
        ticket_set_timer(ticket, ticket->service->conductor->loop.now);
}

/* False if the ticket has ended meanwhile, and the datagram belongs to a new one. */
static bool pass_on(struct ticket *ticket, struct datagram datagram)
{
    /* The forwarder leaves the daemon those that were under way, or came in disordered fragments.
     */
    if (!ticket->session)
        return forwarded_carry(ticket, datagram);
    ticket->session->facts.read++;
    if (ticket->phase == PHASE_FORWARDED)
        return forwarded_carry(ticket, datagram);
    if (ticket->phase == PHASE_RELAYING)
        relayed_carry(ticket, datagram);
    else
        session_hold(ticket, datagram);
    return true;
}

static void begin(const struct listener *listener, const struct tuple *client,
                  struct session_facts facts, uint32_t generation, struct datagram datagram)
{
    struct service *service = listener->service;
    struct ticket *ticket = ticket_new(service, client, generation);

    ticket->owns_flow =
        facts.metadata.relay_reason != RELAY_REASON_TABLE_FULL && service->conductor->ebpf;
    ticket->heavy = listener->state.heavy;
    ticket_enter(ticket, PHASE_WAITING, NEVER);
    sched_number(&service->sched, &ticket->sched, service->conductor->loop.now);
    session_attach(ticket, facts);
    if (admission_on_session(ticket, facts.metadata.relay_reason == NO_RELAY_REASON &&
                                         facts.metadata.ttl <= 1))
        pass_on(ticket, datagram);
}

/* The entry comes before the place, or the gate could refuse a client for its own session. */
static enum command_result enter(const struct service *service, const struct tuple *client,
                                 uint32_t generation, struct datagram_metadata *metadata)
{
    struct programs *programs = &service->conductor->programs;

    metadata->relay_reason = RELAY_REASON_NO_EBPF;
    if (!service->conductor->ebpf)
        return COMMAND_DONE;
    programs->command->flow.service = service->index;

    enum command_result outcome = programs_order(programs, OP_ENTER, client, generation);

    *metadata = programs->command->metadata;
    if (outcome == COMMAND_NO_ROOM)
        metadata->relay_reason = RELAY_REASON_TABLE_FULL;
    return outcome;
}

static void on_datagram(const struct listener *listener, const struct tuple *client, uint32_t scope,
                        struct datagram datagram)
{
    struct service *service = listener->service;
    struct conductor *conductor = service->conductor;
    struct session_facts facts = {.scope = scope};
    struct session *session;

    HASH_FIND(hh, conductor->sessions.by_client, client, sizeof(*client), session);
    if (session && pass_on(session->ticket, datagram))
        return;

    uint32_t generation = ++conductor->sessions.generation;

    while (enter(service, client, generation, &facts.metadata) == COMMAND_DECLINED) {
        const struct flow *flow = &conductor->programs.command->flow;
        struct ticket *ticket = ticket_find(conductor, flow->plan.ticket, flow->generation);

        if (!ticket || pass_on(ticket, datagram))
            return;
    }
    if (tickets_have_room(conductor, POOL_UDP)) {
        begin(listener, client, facts, generation, datagram);
        return;
    }
    if (conductor->ebpf)
        programs_order(&conductor->programs, OP_DROP, client, generation);
    service_count_refusal(service, REFUSAL_POOL_FULL);
    session_tell_refused(conductor, client);
}

void sessions_on_readable(const struct listener *listener)
{
    struct conductor *conductor = listener->conductor;
    struct inbox *inbox = conductor->sessions.inbox;
    int count = udp_receive(listener->fd, inbox);

    conductor->sessions.behind = count == INBOX_SIZE;
    conductor->events += MAX(count, 0);
    /* Sessions that have had their replies make room. */
    reports_drain(conductor);
    for (int i = 0; i < count; i++) {
        struct tuple client;
        uint32_t scope;

        if (udp_sender(inbox, i, listener->endpoint.port, &client, &scope))
            on_datagram(listener, &client, scope, udp_datagram(inbox, i));
        admission_settle(conductor);
    }
}

void sessions_stop(struct conductor *conductor)
{
    struct session *session;
    struct session *next;

    HASH_ITER(hh, conductor->sessions.by_client, session, next) {
        if (session->ticket->phase == PHASE_FORWARDED)
            forwarded_offload(session->ticket, true);
        else
            connections_cut(session->ticket, ENDING_STOPPED);
    }
}
