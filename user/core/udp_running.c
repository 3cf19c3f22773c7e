#include "core/udp_running.h"

#include <sys/param.h>

#include "core/closing.h"
#include "core/idle.h"
#include "core/listeners.h"
#include "core/slab.h"
#include "core/udp_health.h"
#include "datapath/datapath.h"
#include "net/route.h"

/* Under a third of the ports that Linux gives to sockets by default. */
#define MANY_SOCKETS 8192
#define BRIEF_LINGER_MS 5000

/* So long may a client send in vain to a backend that is out of use, and to one that is down. */
#define OUT_GRACE_MS 10000
#define DOWN_GRACE_MS 2000
#define REVIEWS_PER_GRACE 4
#define REVIEW_LEAST_MS 20

/* A backend that speaks only this early has shaken hands, and may never speak again. */
#define HANDSHAKE_MS 1000

/* Far longer than a host that is there takes to answer ARP. */
#define RESOLVE_MS 200

/* A daemon that stops closes its listeners, and leaves the sessions to the next. */
static bool has_lost_its_listener(const struct ticket *ticket)
{
    const struct listener *listener =
        listeners_find_for(ticket->service->all->listeners, &ticket->client);

    return !ticket->service->all->stopping && (!listener || listener->service != ticket->service);
}

static bool is_out_of_use(const struct ticket *ticket)
{
    return ticket->sched.director->terms.out ||
           (ticket->sched.sorter && ticket->sched.sorter->terms.out) ||
           has_lost_its_listener(ticket);
}

static uint64_t grace_while_out(const struct ticket *ticket)
{
    const struct backend *backend = ticket_target(ticket);
    uint64_t grace = health_is_down(backend) ? DOWN_GRACE_MS : OUT_GRACE_MS;

    return MIN(MAX(grace, answers_time_limit(backend)), ticket->service->config->session_timeout);
}

/*
 * The time of the first datagram that a review has found unanswered, or 0 if the last one has had
 * its answer. With `despite_answers`, only the end of the session settles it.
 */
static uint64_t unanswered_since(struct ticket *ticket, const struct session_activity *activity,
                                 bool despite_answers)
{
    uint64_t since = ticket_now(ticket) - (uint32_t)(ticket_now(ticket) - ticket->unanswered_since);
    bool answered_meanwhile = !despite_answers && activity->heard_at + CLOCK_SLACK_MS >= since;

    if (!activity->client_spoke_last && !despite_answers)
        since = 0;
    else if (!ticket->unanswered_since && !activity->heard_at)
        /* A new daemon needs a moment to resolve names, and to check backends. */
        since = MAX(activity->started, ticket->service->loop->started);
    else if (!ticket->unanswered_since || answered_meanwhile)
        since = activity->sent_at;
    ticket->unanswered_since = (uint32_t)since;
    return since;
}

static uint64_t deadline_after(const struct ticket *ticket, uint64_t since)
{
    return since + ticket->service->config->session_timeout + CLOCK_SLACK_MS;
}

/*
 * A stream stays while it is answered, since the backend holds its state. Requests need no state,
 * and a client that has lost one answer is owed for ever.
 */
static uint64_t review_while_out(struct ticket *ticket, const struct session_activity *activity)
{
    uint64_t now = ticket_now(ticket);
    uint64_t since = unanswered_since(ticket, activity, activity->owed);
    uint64_t grace = grace_while_out(ticket);

    if (since && (activity->sent_at >= since + grace ||
                  (activity->client_spoke_last && now >= deadline_after(ticket, since))))
        return 0;
    return now + MAX(grace / REVIEWS_PER_GRACE, REVIEW_LEAST_MS);
}

/* Without `Replies`, whether the silence of the whole backend since then is a sign of trouble. */
static bool is_usually_answered(const struct ticket *ticket,
                                const struct session_activity *activity, uint64_t since)
{
    const struct service *service = ticket->service;
    uint64_t heard_elsewhere = service->udp_heard_at;
    bool failing = ticket_target(ticket)->sched.failing;

    if (activity->heard_at)
        return activity->heard_at > activity->started + HANDSHAKE_MS || failing;
    /* A service may mix one-way and answered sessions, so this alone starts no suspicion. */
    return failing && heard_elsewhere > since &&
           service->loop->now < heard_elsewhere + 2ULL * service->config->session_timeout;
}

static bool has_alternative(const struct sched_backend *backend)
{
    for (const struct sched_backend *other = backend->group->members; other; other = other->next)
        if (other != backend && !other->terms.out && other->terms.limit && !other->failing)
            return true;
    return false;
}

/* What the forwarder sends to a missing neighbour draws no ICMP error, unlike a socket's. */
static bool is_unresolved(const struct ticket *ticket)
{
    if (ticket->phase != PHASE_UDP_FORWARDED)
        return false;

    const struct next_hop *hop = &ticket->service->datapath->programs.hops[ticket->hops.backend];

    return hop->kind == HOP_ETHERNET && address_is_any(&hop->gateway) &&
           neighbour_is_unresolved(ticket->service->datapath->topology.routing, hop->ifindex,
                                   &ticket->pool->key.remote);
}

static uint64_t review_one_way(struct ticket *ticket, const struct session_activity *activity)
{
    struct backend *backend = ticket_target(ticket);

    if (!is_unresolved(ticket)) {
        ticket->probes = 0;
        udp_health_on_one_way(ticket, activity);
        return NEVER;
    }
    ticket->probes = !ticket->probes;
    if (ticket->probes)
        return ticket_now(ticket) + RESOLVE_MS;
    udp_health_unreachable(backend);
    return has_alternative(&backend->sched) ? 0 : NEVER;
}

static uint64_t review_while_in_use(struct ticket *ticket, const struct session_activity *activity)
{
    struct backend *backend = ticket_target(ticket);
    uint64_t since = unanswered_since(ticket, activity, false);
    bool silent_to_all = backend->udp.heard_at <= since;

    if (!since)
        return NEVER;
    if (ticket_now(ticket) < deadline_after(ticket, since))
        return deadline_after(ticket, since);
    if (!activity->owed && !(silent_to_all && is_usually_answered(ticket, activity, since)))
        return review_one_way(ticket, activity);
    /* A client that has given up is left to expire, which counts the failure. */
    if (!activity->heard_at && activity->owed &&
        activity->sent_at < since + ticket->service->config->session_timeout / 2)
        return NEVER;
    if (silent_to_all)
        udp_health_silent(backend);
    /* If it has nowhere to go, the wait begins again. */
    ticket->unanswered_since = (uint32_t)activity->sent_at;
    return has_alternative(&backend->sched) ? 0 : NEVER;
}

/*
 * A client that never pauses keeps its session alive by itself. This ends the session when its
 * backend is out of use or has fallen silent, so that the next datagram gets another backend.
 * Returns when to look at the session again: 0 if it should end now, or NEVER.
 */
static uint64_t leaving_review(struct ticket *ticket, const struct session_activity *activity)
{
    return is_out_of_use(ticket) ? review_while_out(ticket, activity)
                                 : review_while_in_use(ticket, activity);
}

/* How long the backend may still work on the last request of a session that has left it. */
static uint64_t leaving_hold_time(const struct ticket *ticket)
{
    uint64_t limit = answers_time_limit(ticket_target(ticket));

    if (!is_out_of_use(ticket))
        return ticket->service->config->session_timeout;
    return limit ?: grace_while_out(ticket);
}

static bool must_end(struct ticket *ticket, enum ending ending)
{
    ticket->ending = ending;
    return false;
}

bool running_review(struct ticket *ticket, const struct session_activity *activity)
{
    uint64_t now = ticket_now(ticket);
    uint64_t silence = activity_silence(activity, now);
    uint64_t timeout = (uint64_t)ticket->service->config->session_timeout + CLOCK_SLACK_MS;

    udp_health_note_activity(ticket, activity);
    if (silence >= timeout)
        return must_end(ticket, ENDING_EXPIRED);

    uint64_t for_backend = leaving_review(ticket, activity);

    if (!for_backend)
        return must_end(ticket, ENDING_BACKEND_LEFT);

    uint64_t for_answers = answers_review(ticket, activity);

    if (!for_answers)
        return must_end(ticket, ENDING_ANSWER_LOST);
    idle_judge(ticket, silence, MIN(now + timeout - silence, MIN(for_backend, for_answers)));
    return true;
}

/* Whether lingering has used up half of the tickets, the ports or the sockets. */
static bool is_short_of_ports(const struct ticket *ticket)
{
    const struct slab *tickets = &ticket->service->tickets->slabs[POOL_UDP];

    if (tickets->count >= tickets->size.most / 2)
        return true;
    if (ticket->pool)
        return port_pool_taken(ticket->pool) >= ticket->service->datapath->ports.usable_count / 2;
    return ticket->service->tickets->sockets >=
           MIN(ticket->service->loop->descriptors / 4, MANY_SOCKETS);
}

/* Until when the backend may be working on a request of a session that is cut short. */
static uint64_t hold_until(const struct ticket *ticket, const struct session_activity *activity)
{
    if (!activity->owed)
        return 0;
    if (ticket->ending == ENDING_BACKEND_LEFT)
        return activity->sent_at + leaving_hold_time(ticket);
    if (ticket->ending != ENDING_KILLED && ticket->ending != ENDING_IDLE &&
        ticket->ending != ENDING_STOPPED)
        return 0;
    return activity->sent_at +
           MIN(answers_time_limit(ticket_target(ticket)), ticket->service->config->session_timeout);
}

void running_end(struct ticket *ticket, const struct session_activity *activity,
                 const struct flow *flow)
{
    udp_health_on_end(ticket, activity);
    if (ticket_target(ticket)->sched.failing)
        udp_health_note_failed_client(ticket);
    answers_learn(ticket, activity);
    if (ticket->ending == ENDING_FINISHED)
        ticket->linger_ms = 0;
    else if (is_short_of_ports(ticket) && answers_are_overdue(ticket, activity))
        ticket->linger_ms = BRIEF_LINGER_MS;

    uint64_t until = hold_until(ticket, activity);

    ticket_disconnect(ticket, flow);
    if (until <= ticket_now(ticket)) {
        ticket_finish(ticket);
        return;
    }
    ticket->closing = must_calloc(1, sizeof(*ticket->closing));
    *ticket->closing = (struct closing){.hold_until = until, .active = activity->sent_at};
    hold_begin(ticket);
}
