#include "core/admission.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/hash.h"
#include "core/backend.h"
#include "core/client_limit.h"
#include "core/conductor.h"
#include "core/flood.h"
#include "core/kernel_lane.h"
#include "core/listeners.h"
#include "core/path.h"
#include "core/proxied.h"
#include "core/relay_lane.h"
#include "core/relay_watch.h"
#include "core/reports.h"
#include "core/service.h"
#include "core/ticket.h"
#include "core/udp_session.h"
#include "datapath/arrival.h"
#include "health/backoff.h"
#include "health/fitness.h"

/* The client takes a hold for round-trip time, and sets its retransmission timeout by it. */
#define HOLD_MS 100

static void reset_syn(struct conductor *conductor, const struct tuple *client,
                      const struct syn *syn)
{
    struct route route = topology_route(&conductor->topology, &client->local, &client->remote);

    kernel_lane_untrack(conductor, client, route);
    inject_segment(
        &conductor->injector, route.hop, client,
        (struct bare_segment){.ack = ntohl(syn->tcp.seq) + 1, .flags = FLAG_RST | FLAG_ACK});
}

void admission_turn_away(struct ticket *ticket, enum ending ending)
{
    if (ticket->phase == PHASE_HELD)
        reset_syn(ticket->service->conductor, &ticket->client, &ticket->opening->syn);
    else if (ticket->phase == PHASE_WAITING && ticket_is_session(ticket))
        session_tell_refused(ticket->service->conductor, &ticket->client);
    ticket_end(ticket, ending);
}

void admission_refuse(struct ticket *ticket, enum refusal refusal)
{
    service_count_refusal(ticket->service, refusal);
    ticket->refusal = refusal;
    admission_turn_away(ticket, ENDING_REFUSED);
}

void admission_abandon(struct ticket *ticket)
{
    ticket->service->totals.abandoned++;
    ticket_end(ticket, ENDING_ABANDONED);
}

void admission_on_handshake_timer(struct ticket *ticket)
{
    uint64_t deadline = ticket->opening->since + HANDSHAKE_TIMEOUT_MS;

    if (ticket->service->conductor->loop.now >= deadline) {
        flood_give_up(ticket);
        return;
    }
    flood_watch(ticket);
    ticket_set_timer(ticket, deadline);
}

static void await_handshake(struct ticket *ticket, enum relay_reason why)
{
    struct service *service = ticket->service;

    ticket->opening->relay_reason = why;
    ticket->opening->since = service->conductor->loop.now;
    sched_set_ready(&service->sched, &ticket->sched, false);
    ticket_enter(ticket, PHASE_HANDSHAKE, ticket->opening->since + HANDSHAKE_PROMPT_MS);
}

/* The clock is rounded down, so one more millisecond makes a timeout never early. */
static uint64_t queue_deadline(const struct ticket *ticket)
{
    uint32_t timeout = ticket->service->config->queue_timeout;

    return timeout == UNLIMITED ? NEVER : ticket->sched.arrived + timeout + 1;
}

void admission_hand_back(struct ticket *ticket, enum relay_reason why)
{
    struct conductor *conductor = ticket->service->conductor;
    const struct syn *syn = &ticket->opening->syn;

    /* With its listener closed, a ticket has the kernel lane or nothing. */
    if (!listeners_find_for(conductor, &ticket->client)) {
        if (ticket->sched.state == TICKET_WAITING)
            ticket_set_timer(ticket, queue_deadline(ticket));
        else
            admission_turn_away(ticket, ENDING_CUT_OFF);
        return;
    }
    ticket_order(ticket, OP_HAND_BACK);
    arrival_repeat(&conductor->topology, &conductor->conntrack, &conductor->injector,
                   conductor->loop.now, &ticket->client, syn);
    await_handshake(ticket, why);
}

void admission_on_wait_timer(struct ticket *ticket)
{
    if (ticket->service->conductor->loop.now >= queue_deadline(ticket))
        admission_refuse(ticket, REFUSAL_QUEUE_TIMEOUT);
    else
        admission_hand_back(ticket, RELAY_REASON_WAITED);
}

/* When the first in line has waited longer than a hold, so will one who joins behind it. */
static bool wait_will_be_long(const struct service *service)
{
    const struct sched_ticket *first = queue_first(&service->sched.queue);

    return first && sched_has_queue(&service->sched) &&
           first->arrived + HOLD_MS < service->conductor->loop.now;
}

static enum phase waiting_phase(const struct ticket *ticket)
{
    return ticket->relay || ticket_is_session(ticket) ? PHASE_WAITING : PHASE_HELD;
}

void admission_wait(struct ticket *ticket)
{
    struct service *service = ticket->service;
    uint64_t now = service->conductor->loop.now;
    uint64_t when = queue_deadline(ticket);

    if (!ticket_is_session(ticket))
        ticket->opening->queued |= sched_has_queue(&service->sched);
    if (waiting_phase(ticket) == PHASE_HELD && service->config->lane != LANE_KERNEL)
        when = MIN(when, wait_will_be_long(service) ? now : ticket->sched.arrived + HOLD_MS);
    /* Timers run after waiters are served, so a ticket with a free slot never meets this one. */
    ticket_enter(ticket, waiting_phase(ticket), when);
    service_unsettle(service);
}

/* Clients that no rule names come after all that one does. */
static uint8_t level_of(const struct service_config *config, const struct address *client)
{
    const struct priority_rule *best = NULL;
    uint32_t unlisted = 0;

    for (size_t i = 0; i < config->priority_count; i++) {
        const struct priority_rule *rule = &config->priorities[i];

        unlisted = MAX(unlisted, rule->level + 1);
        if ((!best || rule->prefix.length > best->prefix.length) &&
            prefix_contains(&rule->prefix, client))
            best = rule;
    }
    return best ? best->level : unlisted;
}

static enum refusal join_queue(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct client_key client = client_key_for(0, &ticket->client.remote);

    ticket->sched.client = hash_bytes(&client.network, sizeof(client.network));
    ticket->sched.level = level_of(service->config, &ticket->client.remote);
    return sched_admit(&service->sched, &ticket->sched, ticket->heavy,
                       service->conductor->loop.now);
}

static void admit_held(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct conductor *conductor = service->conductor;
    enum relay_reason relay_reason =
        arrival_relay_reason(&conductor->topology, &conductor->conntrack, conductor->loop.now,
                             &ticket->client, ticket->opening->syn.ifindex);

    ticket->phase = PHASE_HELD;
    if (proxied_is_expected(ticket))
        relay_reason = RELAY_REASON_PROXY;
    if (relay_reason != NO_RELAY_REASON || service->flood.proving) {
        admission_hand_back(ticket,
                            relay_reason != NO_RELAY_REASON ? relay_reason : RELAY_REASON_FLOOD);
        return;
    }

    enum refusal refusal = ticket->opening->syn.ttl <= 1 ? REFUSAL_HOP_LIMIT : join_queue(ticket);

    if (refusal == ADMITTED)
        admission_wait(ticket);
    else
        admission_refuse(ticket, refusal);
}

void admission_on_arrival(struct conductor *conductor, const struct report *report)
{
    const struct arrival *arrival = &report->arrival;
    struct service *service = conductor->service_at[arrival->service];

    perch_note_arrival(conductor, arrival);
    /* Without a service, the gate was still at work on this SYN when that went. */
    if (!service || !tickets_have_room(conductor, POOL_TCP)) {
        programs_order(&conductor->programs, OP_DROP, &report->tuple, report->generation);
        places_release(&conductor->service_states[arrival->service].places,
                       &conductor->state->places, count_step(1, 0));
        if (service && arrival->relay_reason == NO_RELAY_REASON) {
            service_count_refusal(service, REFUSAL_POOL_FULL);
            reset_syn(conductor, &report->tuple, &arrival->syn);
        }
        return;
    }

    struct ticket *ticket = ticket_new(service, &report->tuple, report->generation);

    ticket->owns_place = ticket->owns_flow = true;
    ticket_begin_opening(ticket, arrival->heavy);
    flood_on_arrival(service);
    if (arrival->relay_reason != NO_RELAY_REASON) {
        await_handshake(ticket, arrival->relay_reason);
        return;
    }
    ticket->opening->syn = arrival->syn;
    admit_held(ticket);
}

void admission_on_lost_race(struct conductor *conductor, const struct report *report)
{
    reset_syn(conductor, &report->tuple, &report->arrival.syn);
}

static struct ticket *ticket_without_gate(const struct listener *listener,
                                          const struct tuple *client)
{
    struct service *service = listener->service;
    struct ticket *ticket = ticket_new(service, client, arc4random());

    ticket_begin_opening(ticket, listener->state.heavy);
    ticket->opening->relay_reason = service->conductor->ebpf
                                        ? READ_ONCE(service->state->unticketed_because)
                                        : RELAY_REASON_NO_EBPF;
    service->flood.proven_in_window++;
    return ticket;
}

/* Only a client that has proved its address displaces one that has not. */
static bool make_room(const struct ticket *ticket)
{
    return !ticket_is_session(ticket) && flood_make_room(ticket->service);
}

static enum refusal take_place(struct ticket *ticket)
{
    struct service *service = ticket->service;
    enum refusal refusal;

    while (!ticket->owns_place) {
        enum take take =
            places_take(&service->state->places, &service->conductor->state->places, &refusal);

        if (take == TAKE_FULL && !make_room(ticket))
            return refusal;
        ticket->owns_place = take == TAKE_DONE;
    }
    return ADMITTED;
}

static enum refusal admit_known_client(struct ticket *ticket)
{
    enum refusal refusal = client_limit_take(ticket);

    refusal = refusal == ADMITTED ? take_place(ticket) : refusal;
    if (refusal != ADMITTED || ticket->sched.state != TICKET_IDLE)
        return refusal;
    do
        refusal = join_queue(ticket);
    while (refusal != ADMITTED && make_room(ticket));
    return refusal;
}

void admission_on_known_client(struct ticket *ticket)
{
    struct service *service = ticket->service;
    enum refusal refusal = admit_known_client(ticket);

    if (refusal != ADMITTED) {
        admission_refuse(ticket, refusal);
    } else if (ticket->sched.state == TICKET_RUNNING) {
        relay_lane_start(ticket);
    } else {
        sched_set_ready(&service->sched, &ticket->sched, true);
        admission_wait(ticket);
        if (ticket->opening->queued &&
            service->config->queue_timeout > service->config->probe_after)
            relay_watch_keep_alive(ticket);
    }
}

bool admission_on_session(struct ticket *ticket, bool out_of_hops)
{
    enum refusal refusal = out_of_hops ? REFUSAL_HOP_LIMIT : admit_known_client(ticket);

    if (refusal == ADMITTED)
        admission_wait(ticket);
    else
        admission_refuse(ticket, refusal);
    return refusal == ADMITTED;
}

static bool open_relay(struct ticket *ticket, int fd)
{
    struct conductor *conductor = ticket->service->conductor;

    if (conductor_has_descriptors(conductor, 2))
        ticket->relay = relay_open(&conductor->relays, fd, ticket);
    else
        close(fd);
    return ticket->relay;
}

void admission_on_accept(const struct listener *listener, int fd, const struct tuple *client)
{
    struct service *service = listener->service;
    struct conductor *conductor = service->conductor;

    /* The report of this connection's SYN is ahead of it, as are closes that make room for it. */
    reports_drain(conductor);

    struct ticket *ticket = ticket_in_handshake(conductor, client);

    conductor->events++;
    if (!ticket && !tickets_have_room(conductor, POOL_TCP)) {
        service_count_refusal(service, REFUSAL_POOL_FULL);
        close(fd);
        return;
    }
    if (!ticket)
        ticket = ticket_without_gate(listener, client);
    ticket_enter(ticket, PHASE_WAITING, NEVER);
    ticket_drop_flow(ticket);
    flood_unwatch(ticket);

    enum refusal refusal = open_relay(ticket, fd) ? ADMITTED : REFUSAL_NO_DESCRIPTORS;
    bool greets = proxied_is_expected(ticket);

    if (refusal == ADMITTED && greets)
        refusal = take_place(ticket);
    if (refusal != ADMITTED)
        admission_refuse(ticket, refusal);
    else if (greets)
        proxied_await_header(ticket);
    else
        admission_on_known_client(ticket);
}

static void blame_and_retry(struct ticket *ticket, const char *cause, bool patient)
{
    struct service *service = ticket->service;
    struct backend *backend = ticket_target(ticket);

    ticket_enter(ticket, waiting_phase(ticket), NEVER);

    bool again = sched_fail(&service->sched, &ticket->sched, &backend->sched, patient,
                            service->conductor->loop.now);

    fitness_connect_failed(backend, cause);
    if (again && !service->conductor->stopping)
        admission_wait(ticket);
    else
        admission_refuse(ticket, REFUSAL_BACKEND_FAILED);
}

void admission_retry(struct ticket *ticket, const char *cause)
{
    blame_and_retry(
        ticket, cause,
        backoff_after_failure(ticket_target(ticket), ticket->service->conductor->loop.now));
}

static void retry_without_blame(struct ticket *ticket)
{
    struct service *service = ticket->service;

    ticket_enter(ticket, waiting_phase(ticket), NEVER);
    sched_put_back(&service->sched, &ticket->sched);
    if (service->conductor->stopping)
        admission_turn_away(ticket, ENDING_STOPPED);
    else if (service->conductor->loop.now >= queue_deadline(ticket))
        admission_refuse(ticket, REFUSAL_QUEUE_TIMEOUT);
    else
        admission_wait(ticket);
}

/* A full accept queue turns connects away, which is a fault only if none gets in for so long. */
static void retry_unaccepted(struct ticket *ticket, uint64_t since)
{
    struct backend *backend = ticket_target(ticket);
    struct service *service = ticket->service;

    if (backend->fitness.connects.succeeded_at > since ||
        service->conductor->loop.now < since + service->config->connect_timeout) {
        backoff_after_busy(backend);
        retry_without_blame(ticket);
    } else {
        blame_and_retry(ticket, "did not answer within ConnectTimeout",
                        backoff_after_failure(backend, since));
    }
}

void admission_connect_timed_out(struct ticket *ticket)
{
    uint64_t now = ticket->service->conductor->loop.now;

    if (now > ticket->timer.node.key + LATE_TIMER_MS)
        retry_without_blame(ticket);
    else
        retry_unaccepted(ticket, now - MIN(now, ticket->service->config->connect_timeout));
}

void admission_connect_failed(struct ticket *ticket, int error)
{
    struct backend *backend = ticket_target(ticket);
    struct connect_history *connects = &backend->fitness.connects;

    if (error == -EBUSY) {
        if (!connects->busy_since)
            connects->busy_since = ticket->service->conductor->loop.now;
        retry_unaccepted(ticket, connects->busy_since);
    } else if (path_is_short_of_resources(backend, error)) {
        backoff_after_shortage(backend, error);
        retry_without_blame(ticket);
    } else {
        admission_retry(ticket,
                        error == -ECONNREFUSED ? "refused the connection" : "is unreachable");
    }
}

static void serve(struct ticket *ticket)
{
    struct service *service = ticket->service;
    const struct backend *sorter = backend_of_sched(ticket->sched.sorter);

    ticket->waited =
        (uint32_t)MIN(service->conductor->loop.now - ticket->sched.arrived, UINT32_MAX);
    if (!ticket->sched.failures)
        histogram_add(&service->totals.waits, ticket->waited);
    if (sorter && sorter->sched.terms.out)
        sched_change_sorter(&service->sched, &ticket->sched, service->conductor->loop.now);

    struct backend *target = ticket_target(ticket);

    /* Only a sorter can be either: it was chosen when the ticket arrived. */
    if (target->sched.terms.paused)
        retry_without_blame(ticket);
    else if (fitness_is_down(target))
        admission_refuse(ticket, REFUSAL_BACKEND_FAILED);
    else if (path_of(target)->loops)
        blame_and_retry(ticket, "is this service's own address", false);
    else if (ticket_is_session(ticket))
        session_start(ticket);
    else if (ticket->relay)
        relay_lane_start(ticket);
    else
        kernel_lane_start(ticket);
}

void admission_settle(struct conductor *conductor)
{
    while (conductor->unsettled) {
        struct service *service = conductor->unsettled;
        struct sched_ticket *next;

        conductor->unsettled = service->next_unsettled;
        while ((next = sched_next(&service->sched, conductor->loop.now)))
            serve(ticket_of_sched(next));
        service->unsettled = false;

        bool has_waiters = service->sched.queue.occupied || service->starved;

        conductor->services_with_waiters += has_waiters - service->has_waiters;
        service->has_waiters = has_waiters;
        timer_set(&conductor->loop, &service->rest_timer,
                  sched_next_change(&service->sched, conductor->loop.now));
    }
}
