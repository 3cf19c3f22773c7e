#include "core/confirm.h"

#include <sys/param.h>

#include "core/closing.h"
#include "core/slab.h"
#include "datapath/datapath.h"

#define FIRST_REPEAT_MS 25
#define DOUBLINGS_MAX 6
/* These take 375 ms, and are all that an unreachable backend or a stopping daemon waits for. */
#define QUICK_REPEATS 4
#define QUICK_REPEATS_MS (FIRST_REPEAT_MS * ((1ULL << QUICK_REPEATS) - 1))
#define ANSWERS_PER_REPEAT 2

/*
 * A stateful firewall that has seen the reset swallows the probes, but lets a SYN through. The
 * backend takes or refuses that only once the old connection is gone, and it is never completed.
 * It is numbered ahead of the stream, so that TIME_WAIT gives way to it.
 */
#define SYN_FROM_REPEAT 3
#define SYN_LEAD (1U << 30)

void confirm_send(const struct ticket *ticket, uint32_t behind, uint8_t flags)
{
    const struct closing *closing = ticket->closing;

    inject_segment(&ticket->service->datapath->injector, closing->hop, &closing->back,
                   (struct bare_segment){closing->seq - behind, flags & FLAG_ACK ? closing->ack : 0,
                                         flags, closing->window});
}

static void reset_and_probe(const struct ticket *ticket)
{
    confirm_send(ticket, 0, FLAG_RST | FLAG_ACK);
    if (ticket->closing->unacknowledged)
        confirm_send(ticket, ticket->closing->unacknowledged, FLAG_RST | FLAG_ACK);
    confirm_send(ticket, PROBE_LAG, FLAG_ACK);
}

void confirm_conclude(struct ticket *ticket)
{
    if (ticket->closing->repeats >= SYN_FROM_REPEAT)
        confirm_send(ticket, -(SYN_LEAD + 1), FLAG_RST);
    ticket_free_port(ticket, (struct port_history){});
    /* A half-closed client was told nothing, and the host must reset it if it sends again. */
    if (!ticket->pool || ticket->ending == ENDING_HALF_CLOSED)
        flow_forget(ticket_flow(ticket), &ticket->closing->back);
    hold_begin(ticket);
}

/* A backend that is silent for twice ProbeAfter has vanished, as any other peer would have. */
static bool is_hopeless(const struct ticket *ticket)
{
    const struct closing *closing = ticket->closing;

    return (closing->unreachable && closing->repeats >= QUICK_REPEATS) ||
           ticket_now(ticket) >= closing->since + 2ULL * ticket->service->config->probe_after;
}

void confirm_on_timer(struct ticket *ticket)
{
    struct closing *closing = ticket->closing;
    struct route route = topology_route_to(&ticket->service->datapath->topology, &closing->back);

    closing->hop = route.hop ?: closing->hop;
    closing->repeats = MIN(closing->repeats + 1, DOUBLINGS_MAX);
    closing->answers = 0;
    reset_and_probe(ticket);
    if (is_hopeless(ticket)) {
        confirm_conclude(ticket);
        return;
    }
    if (closing->repeats >= SYN_FROM_REPEAT)
        confirm_send(ticket, -SYN_LEAD, FLAG_SYN);
    if (!closing->pinned)
        closing_pin(ticket);
    ticket_set_timer(ticket, ticket_now(ticket) + (FIRST_REPEAT_MS << closing->repeats));
}

bool confirm_delays_stop(const struct tickets *tickets)
{
    return tickets->confirming && tickets->loop->now < tickets->last_reset_at + QUICK_REPEATS_MS;
}

void confirm_begin(struct ticket *ticket, bool reset_was_sent)
{
    struct closing *closing = ticket->closing;
    uint64_t now = ticket_now(ticket);

    if (!ticket->pool &&
        !(closing->hop && flow_watch_return(ticket_flow(ticket), &closing->back) == 0)) {
        hold_begin(ticket);
        return;
    }
    closing->since = ticket->service->tickets->last_reset_at = now;
    closing->repeats = closing->answers = 0;
    ticket_step(ticket, EVENT_CONFIRM, now + FIRST_REPEAT_MS);
    /* Most are confirmed at once, and are spared the map. */
    if (closing->pinned || closing->hold_until > now)
        closing_pin(ticket);
    if (reset_was_sent)
        confirm_send(ticket, PROBE_LAG, FLAG_ACK);
    else
        reset_and_probe(ticket);
}

void confirm_relay_reset(struct ticket *ticket)
{
    struct backend *backend = ticket_target(ticket);
    struct closing *closing = ticket->closing;
    struct relay_backend_end end;

    if (path_of(backend)->relay_reason == NO_RELAY_REASON &&
        !backend->path.nat_checks[POOL_TCP].translated &&
        relay_describe_backend(ticket->relay, &end)) {
        struct topology *topology = &ticket->service->datapath->topology;
        struct route route = topology_route(topology, &end.tuple.local, &end.tuple.remote);

        closing->back = end.tuple;
        closing->seq = end.seq;
        closing->unacknowledged = end.unacknowledged;
        closing->ack = end.ack;
        /* Nothing is lost on the way to a local backend. */
        closing->hop = route.local ? 0 : route.hop;
        closing->unreachable |=
            !host_addresses_find(topology_addresses(topology), &end.tuple.local);
    }
    ticket_close_relay(ticket);
    confirm_begin(ticket, true);
}

void confirm_on_segment(struct ticket *ticket, const struct tuple *, const struct answer *answer)
{
    struct closing *closing = ticket->closing;

    if (answer->flags & (FLAG_RST | FLAG_SYN)) {
        confirm_conclude(ticket);
    } else if (ticket->pool && closing->answers < ANSWERS_PER_REPEAT) {
        /* A relay's port may have a new connection by now, so there the host's stack answers. */
        closing->answers++;
        closing->seq = answer->ack;
        closing->unacknowledged = 0;
        reset_and_probe(ticket);
    }
}
