#include "core/udp_session.h"

#include <errno.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/admission.h"
#include "core/dispatch.h"
#include "core/listeners.h"
#include "core/udp_forwarded.h"
#include "core/udp_health.h"
#include "core/udp_relayed.h"
#include "datapath/datapath.h"

/* As Linux limits its own: a thousand a second, in bursts of fifty. */
#define REFUSAL_BURST_MS 50

void session_attach(struct ticket *ticket, struct session_state state)
{
    struct session *session = must_calloc(1, sizeof(*session));

    session->ticket = ticket;
    session->state = state;
    ticket->session = session;
    HASH_ADD_KEYPTR(hh, ticket->service->all->sessions->by_client, &ticket->client,
                    sizeof(ticket->client), session);
}

void session_detach(struct ticket *ticket)
{
    struct session *session = ticket->session;

    if (!session)
        return;
    while (session->buffered)
        free(session_next_buffered(ticket));
    if (session->event)
        relayed_close(ticket);
    else if (ticket->pool)
        datapath_untrack(ticket->service->datapath, &ticket->client);
    HASH_DEL(ticket->service->all->sessions->by_client, session);
    free(session);
    ticket->session = NULL;
}

static void count_buffered(struct ticket *ticket, const struct buffered *buffered, int sign)
{
    ticket->session->buffered_count += sign;
    ticket->session->buffered_bytes += sign * buffered->datagram.size;
    ticket->service->all->sessions->buffered_bytes +=
        sign * (sizeof(*buffered) + buffered->datagram.size);
}

void session_buffer(struct ticket *ticket, struct datagram datagram)
{
    struct session *session = ticket->session;
    size_t all = ticket->service->all->sessions->buffered_bytes;

    /* Waiters elsewhere must not cost a session with a free slot its datagrams. */
    if (session->buffered_count == BUFFERED_DATAGRAMS_MAX ||
        session->buffered_bytes + datagram.size > BUFFERED_BYTES_MAX ||
        (all + datagram.size > ALL_BUFFERED_BYTES_MAX &&
         sched_has_queue(&ticket->service->sched))) {
        ticket->service->totals.datagrams_dropped++;
        return;
    }

    struct buffered *buffered = must_resize(NULL, 1, sizeof(*buffered) + datagram.size);

    buffered->datagram = (struct datagram){buffered->data, datagram.size, datagram.fragment_size};
    memcpy(buffered->data, datagram.data, datagram.size);
    DL_APPEND(session->buffered, buffered);
    count_buffered(ticket, buffered, +1);
}

struct buffered *session_next_buffered(struct ticket *ticket)
{
    struct buffered *buffered = ticket->session->buffered;

    if (buffered) {
        DL_DELETE(ticket->session->buffered, buffered);
        count_buffered(ticket, buffered, -1);
    }
    return buffered;
}

void session_tell_refused(const struct service *service, const struct tuple *client)
{
    struct datapath *datapath = service->datapath;
    uint64_t *spent_until = &service->all->sessions->refusals_spent_until;

    if (*spent_until >= service->loop->now + REFUSAL_BURST_MS)
        return;
    *spent_until = MAX(*spent_until, service->loop->now) + 1;
    inject_unreachable(&datapath->injector, topology_route_to(&datapath->topology, client).hop,
                       client);
}

void session_start(struct ticket *ticket)
{
    if (udp_health_trial_would_repeat(ticket)) {
        sched_put_back(&ticket->service->sched, &ticket->sched);
        admission_wait(ticket);
        return;
    }

    enum relay_reason relay_reason = forwarded_start(ticket);

    if (relay_reason != NO_RELAY_REASON)
        relayed_start(ticket, relay_reason);
}

void session_turn_away(struct ticket *ticket, enum ending ending)
{
    session_tell_refused(ticket->service, &ticket->client);
    ticket_end(ticket, ending);
}

/* False if the ticket has ended meanwhile, and the datagram belongs to a new one. */
static bool pass_on(struct ticket *ticket, struct datagram datagram)
{
    /* An offloaded datagram still comes here if it was under way, or its fragments were disordered.
     */
    if (!ticket->session)
        return forwarded_carry(ticket, datagram);
    ticket->session->state.read++;
    if (ticket->phase == PHASE_UDP_FORWARDED)
        return forwarded_carry(ticket, datagram);
    if (ticket->phase == PHASE_UDP_RELAYING)
        relayed_carry(ticket, datagram);
    else
        session_buffer(ticket, datagram);
    return true;
}

static void begin(const struct listener *listener, const struct tuple *client,
                  struct session_state state, uint32_t generation, struct datagram datagram)
{
    struct ticket *ticket =
        ticket_new(listener->service, client, generation, listener->socket.state.heavy);
    bool out_of_hops = state.metadata.relay_reason == NO_RELAY_REASON && state.metadata.ttl <= 1;

    ticket->owns_flow = state.metadata.relay_reason != RELAY_REASON_TABLE_FULL;
    session_attach(ticket, state);
    ticket_step(ticket, EVENT_FIRST_DATAGRAM, NEVER);

    enum refusal refusal = out_of_hops ? REFUSAL_HOP_LIMIT : admission_admit(ticket, false);

    if (refusal != ADMITTED) {
        admission_refuse(ticket, refusal);
        return;
    }
    admission_wait(ticket);
    pass_on(ticket, datagram);
}

static void on_datagram(const struct listener *listener, const struct tuple *client, uint32_t scope,
                        struct datagram datagram)
{
    struct service *service = listener->service;
    struct sessions *sessions = service->all->sessions;
    struct session_state state = {.scope = scope};
    struct session *session;

    HASH_FIND(hh, sessions->by_client, client, sizeof(*client), session);
    if (session && pass_on(session->ticket, datagram))
        return;

    struct flow_id id = {&service->datapath->programs, client, ++sessions->generation, 0};
    struct flow older;
    int error;

    /* The entry comes before the place, or the gate could refuse a client for its own session. */
    while ((error = flow_enter_session(id, service->index, &state.metadata, &older)) == -EBUSY) {
        struct ticket *ticket = ticket_find(service->tickets, older.plan.ticket, older.generation);

        if (!ticket || !ticket_is(ticket, IS_UDP) || pass_on(ticket, datagram))
            return;
    }
    if (error)
        state.metadata.relay_reason = RELAY_REASON_TABLE_FULL;
    if (tickets_have_room(service->tickets, POOL_UDP)) {
        begin(listener, client, state, id.generation, datagram);
        return;
    }
    flow_drop(id);
    service_count_refusal(service, REFUSAL_POOL_FULL);
    session_tell_refused(service, client);
}

void sessions_on_readable(const struct listener *listener)
{
    struct services *services = listener->all->services;
    struct inbox *inbox = services->sessions->inbox;
    int count = udp_receive(listener->socket.fd, inbox);

    services->sessions->behind = count == INBOX_SIZE;
    services->loop->events += MAX(count, 0);
    /* Sessions that have had their replies make room. */
    datapath_drain(services->datapath);
    for (int i = 0; i < count; i++) {
        struct tuple client;
        uint32_t scope;

        if (udp_sender(inbox, i, listener->socket.endpoint.port, &client, &scope))
            on_datagram(listener, &client, scope, udp_datagram(inbox, i));
        admission_dispatch(services);
    }
}

void sessions_stop(struct sessions *sessions)
{
    struct session *session;
    struct session *next;

    HASH_ITER(hh, sessions->by_client, session, next) {
        if (session->ticket->phase == PHASE_UDP_FORWARDED)
            forwarded_offload(session->ticket, true);
        else
            ticket_cut(session->ticket, ENDING_STOPPED);
    }
}
