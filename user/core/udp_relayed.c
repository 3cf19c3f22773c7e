#include "core/udp_relayed.h"

#include <errno.h>
#include <event2/event.h>

#include "core/admission.h"
#include "core/listeners.h"
#include "core/slab.h"
#include "core/udp_health.h"
#include "core/udp_running.h"
#include "net/udp_errors.h"

static struct session_activity activity_of(const struct ticket *ticket)
{
    const struct session_state *state = &ticket->session->state;

    return (struct session_activity){.started = ticket->sched.arrived + ticket->waited,
                                     .sent_at = state->sent_at,
                                     .heard_at = state->heard_at,
                                     .client_spoke_last = state->traffic.client_spoke_last,
                                     .owed = state->owed > 0};
}

void relayed_end(struct ticket *ticket, enum ending ending)
{
    struct session_activity activity = activity_of(ticket);

    ticket->ending = ending;
    if (ending == ENDING_BACKEND_RESET)
        session_tell_refused(ticket->service, &ticket->client);
    running_end(ticket, &activity, NULL);
}

static void note_replies(struct ticket *ticket, const struct inbox *inbox, int count)
{
    struct session_state *state = &ticket->session->state;

    for (int i = 0; i < count; i++)
        state->traffic.from_backend += udp_datagram(inbox, i).size;
    state->traffic.active = state->heard_at = ticket_now(ticket);
    state->traffic.client_spoke_last = false;
    state->owed -= count;

    struct session_activity activity = activity_of(ticket);

    udp_health_note_activity(ticket, &activity);
}

static void on_readable(evutil_socket_t fd, short, void *context)
{
    struct ticket *ticket = context;
    struct inbox *inbox = ticket->service->all->sessions->inbox;
    const struct tuple client = ticket->client;
    const struct session_state *state = &ticket->session->state;
    const struct listener *listener = listeners_find_for(ticket->service->all->listeners, &client);
    uint32_t scope = state->scope;
    int count = udp_receive(fd, inbox);

    loop_read_clock(ticket->service->loop);
    if (!listener || (count < 0 && udp_was_refused(fd, count)))
        relayed_end(ticket, listener ? ENDING_BACKEND_RESET : ENDING_CUT_OFF);
    if (!listener || count <= 0)
        return;
    note_replies(ticket, inbox, count);
    /* First, so that the client's next request finds the place free. */
    if (state->replies != UNLIMITED && state->owed <= 0)
        relayed_end(ticket, ENDING_FINISHED);
    udp_answer(listener->socket.fd, &client, scope, inbox, count);
}

void relayed_watch(struct ticket *ticket, int fd)
{
    udp_hear_errors(fd);
    tickets_count_socket(ticket->service->tickets, +1);
    ticket->session->event = must_exist(
        event_new(ticket->service->loop->base, fd, EV_READ | EV_PERSIST, on_readable, ticket));
    event_add(ticket->session->event, NULL);
}

void relayed_close(struct ticket *ticket)
{
    ticket->idle_socket = event_get_fd(ticket->session->event);
    ticket->has_idle_socket = true;
    event_free(ticket->session->event);
}

/* False if the session has ended. A datagram that did not leave is owed no answer. */
static bool send_on(struct ticket *ticket, struct datagram datagram)
{
    struct session_state *state = &ticket->session->state;
    enum udp_sending result =
        udp_send(event_get_fd(ticket->session->event), datagram.data, datagram.size);

    state->traffic.from_client += datagram.size;
    state->traffic.active = state->sent_at = ticket_now(ticket);
    if (result == UDP_SENT) {
        state->traffic.client_spoke_last = true;
        state->owed += state->replies == UNLIMITED ? 0 : state->replies;
        return true;
    }
    ticket->service->totals.datagrams_dropped++;
    if (result == UDP_DROPPED)
        return true;
    relayed_end(ticket, result == UDP_REFUSED ? ENDING_BACKEND_RESET : ENDING_CUT_OFF);
    return false;
}

void relayed_carry(struct ticket *ticket, struct datagram datagram)
{
    send_on(ticket, datagram);
}

static int dial(const struct ticket *ticket)
{
    struct destination destination;

    /* Half of the descriptors are always there for TCP. */
    if (ticket->service->tickets->sockets >= ticket->service->loop->descriptors / 2 ||
        !loop_has_descriptors(ticket->service->loop, 1))
        return -EMFILE;
    return path_destination(ticket_target(ticket), &destination) ? dial_udp(&destination)
                                                                 : -EADDRNOTAVAIL;
}

void relayed_start(struct ticket *ticket, enum relay_reason why)
{
    struct service *service = ticket->service;
    struct session *session = ticket->session;
    int fd = dial(ticket);

    if (fd == -EMFILE || fd == -ENFILE) {
        admission_refuse(ticket, REFUSAL_NO_DESCRIPTORS);
        return;
    }
    if (fd < 0) {
        admission_connect_failed(ticket, fd);
        return;
    }
    relayed_watch(ticket, fd);
    session->state.replies = service->config->replies;
    session->state.traffic.active = session->state.sent_at = service->loop->now;
    service->totals.served.relay++;
    service->totals.relayed[why]++;
    ticket_target(ticket)->served++;
    ticket_step(ticket, EVENT_DIALED, service->loop->now);
    while (session->buffered) {
        AUTO_FREE struct buffered *buffered = session_next_buffered(ticket);

        if (!send_on(ticket, buffered->datagram))
            return;
    }
    if (session->state.replies == 0)
        relayed_end(ticket, ENDING_FINISHED);
    else if (!session->state.traffic.client_spoke_last)
        relayed_end(ticket, ENDING_CUT_OFF);
}

void relayed_on_timer(struct ticket *ticket)
{
    struct session_activity activity = activity_of(ticket);

    if (!running_review(ticket, &activity))
        relayed_end(ticket, ticket->ending);
}

struct relay_traffic relayed_traffic(const struct ticket *ticket, const struct flow *)
{
    return ticket->session->state.traffic;
}
