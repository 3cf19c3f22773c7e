#include "core/closing.h"

#include <sys/param.h>

#include <penstock/answers.h>

#include "core/absorb.h"
#include "core/confirm.h"
#include "core/idle.h"
#include "datapath/datapath.h"

/* A client that resets this soon after its last bytes was saying goodbye, and awaits nothing. */
#define GOODBYE_MS 25

/* A request that is older than any answer was, within these bounds, gets as long again. */
#define GUESS_MS_LEAST 250
#define GUESS_MS_MOST 60000

uint64_t hold_estimate(const struct ticket *ticket, struct last_exchange exchange)
{
    const struct answer_times *times = &ticket_target(ticket)->answer_times;
    uint64_t waited = exchange.reset_at - MIN(exchange.reset_at, exchange.active);

    if (!exchange.unanswered ||
        (ticket->ending == ENDING_CLIENT_RESET && exchange.has_answered && waited < GOODBYE_MS))
        return 0;

    uint64_t expected = answer_times_expect(times, waited);

    /* With a margin for the clock, and for the backend to wind up. */
    if (expected > ANSWER_TIME_LEAST)
        return exchange.reset_at +
               MIN(expected + expected / 8 + ANSWER_UNIT_MS - waited, HOLD_MS_MOST);
    /* A backend that has never answered may be one that only receives. */
    if (waited < GUESS_MS_LEAST || !(exchange.has_spoken || answer_times_known(times)))
        return 0;
    return exchange.reset_at + MIN(waited, GUESS_MS_MOST);
}

uint64_t hold_end(const struct ticket *ticket, uint64_t reset_at, uint64_t estimate)
{
    uint32_t hold = ticket->service->config->abort_hold;

    return hold == DURATION_AUTO ? estimate : reset_at + hold;
}

void hold_begin(struct ticket *ticket)
{
    uint64_t until = ticket->closing->hold_until;

    if (until <= ticket_now(ticket)) {
        ticket_finish(ticket);
        return;
    }
    ticket_step(ticket, EVENT_HOLD, until + 1);
    closing_pin(ticket);
}

static bool may_absorb(const struct ticket *ticket, bool unreachable)
{
    return ticket->service->config->absorb_timeout && !unreachable &&
           ticket->ending != ENDING_BACKEND_DOWN && ticket->ending != ENDING_STOPPED;
}

static bool lost_its_source(const struct ticket *ticket, const struct tuple *back)
{
    struct topology *topology = &ticket->service->datapath->topology;

    return ticket->ending == ENDING_CUT_OFF &&
           (!host_addresses_find(topology_addresses(topology), &back->local) ||
            !topology_route_to(topology, back).hop);
}

static bool is_unreachable(const struct ticket *ticket, const struct flow *flow)
{
    uint64_t silence = flow_time_since(flow->backend.heard, ticket_now(ticket));

    return lost_its_source(ticket, &flow->plan.back) ||
           (ticket->ending == ENDING_VANISHED &&
            silence >= vanish_time(ticket->service->config->probe_after));
}

static struct closing *begin(struct ticket *ticket, struct last_exchange exchange, bool unreachable)
{
    struct closing *closing = must_resize(NULL, 1, sizeof(*closing));
    uint64_t now = ticket_now(ticket);
    bool has_closed = ticket->ending == ENDING_HALF_CLOSED;

    *closing = (struct closing){.since = now,
                                .active = exchange.active,
                                .unreachable = unreachable,
                                .unanswered = exchange.unanswered};
    if (!has_closed)
        closing->hold_until = hold_end(ticket, MIN(now, exchange.reset_at + CLOCK_SLACK_MS),
                                       unreachable ? 0 : hold_estimate(ticket, exchange));
    return ticket->closing = closing;
}

void closing_begin_flow(struct ticket *ticket, const struct flow *flow)
{
    const struct side *client = &flow->client;
    uint64_t now = ticket_now(ticket);
    uint32_t seq = serial_after(client->acked, client->next) ? client->acked : client->next;
    struct last_exchange exchange = {
        .reset_at = flow->state == FLOW_CLIENT_RESET ? flow_time_of(client->heard, now) : now,
        .active = flow_time_of(flow->active, now),
        .unanswered = flow->client_spoke_last && !flow_end_has_closed(flow, true),
        .has_answered = flow->longest_answer,
        .has_spoken = flow->backend.bytes > 1};
    struct closing *closing = begin(ticket, exchange, is_unreachable(ticket, flow));

    closing->back = flow->plan.back;
    closing->seq = flipped(seq, flow->plan.flips, FLIP_SEQUENCE);
    closing->unacknowledged = seq - client->acked;
    closing->ack = flow->backend.acked;
    closing->hop = flow->backend.hop;
    closing->window = client->window;
    if (flow_only_client_closed(flow) && may_absorb(ticket, closing->unreachable)) {
        closing->ack =
            serial_after(flow->backend.next, closing->ack) ? flow->backend.next : closing->ack;
        absorb_begin(ticket);
    } else {
        confirm_begin(ticket, !flow_only_client_closed(flow));
    }
}

void closing_begin_relay(struct ticket *ticket, enum ending ending)
{
    struct relay *relay = ticket->relay;
    struct relay_traffic traffic = relay_traffic(relay);
    uint32_t silence = vanish_time(ticket->service->config->probe_after);
    struct last_exchange exchange = {.reset_at = ticket_now(ticket),
                                     .active = traffic.active,
                                     .unanswered = traffic.client_spoke_last &&
                                                   relay_closed_side(relay) != RELAY_BACKEND,
                                     .has_answered = relay_longest_answer(relay),
                                     .has_spoken = traffic.from_backend};
    bool unreachable = ending == ENDING_VANISHED && relay_silence(relay).backend >= silence;

    ticket->ending = ending;
    if (ending == ENDING_HALF_CLOSED)
        relay_spare_client(relay);
    ticket_disconnect(ticket, NULL);

    struct closing *closing = begin(ticket, exchange, unreachable);

    if (may_absorb(ticket, unreachable) && relay_absorb(relay, ABSORB_BYTES_MAX)) {
        closing->ack = (uint32_t)relay_traffic(relay).from_backend;
        absorb_begin(ticket);
    } else {
        confirm_relay_reset(ticket);
    }
}

void closing_resume(struct ticket *ticket, const struct closing_slot *slot)
{
    ticket->closing = must_resize(NULL, 1, sizeof(*ticket->closing));
    *ticket->closing = slot->closing;
    if (slot->step == CLOSING_ABSORB)
        absorb_begin(ticket);
    else if (slot->step == CLOSING_CONFIRM)
        confirm_begin(ticket, false);
    else
        hold_begin(ticket);
}

bool closing_lasts(const struct ticket *ticket)
{
    return ticket_is(ticket, IS_CLOSING) &&
           (ticket->phase != PHASE_CONFIRMING || ticket->closing->pinned);
}

void closing_cut_short(struct ticket *ticket)
{
    if (ticket->phase == PHASE_ABSORBING) {
        absorb_cut(ticket);
        return;
    }
    ticket->closing->hold_until = 0;
    if (ticket->phase == PHASE_CONFIRMING)
        confirm_conclude(ticket);
    else
        ticket_finish(ticket);
}

static enum closing_step step_of(const struct ticket *ticket)
{
    /* A relay's socket dies with the daemon, which resets the backend. */
    if (ticket->phase == PHASE_ABSORBING && !ticket->relay)
        return CLOSING_ABSORB;
    return ticket->phase == PHASE_CONFIRMING ? CLOSING_CONFIRM : CLOSING_HOLD;
}

void closing_pin(struct ticket *ticket)
{
    const struct backend *sorter = backend_of_sched(ticket->sched.sorter);

    ticket->closing->pinned = true;

    const struct closing_slot slot = {.closing = *ticket->closing,
                                      .director = backend_of_sched(ticket->sched.director)->key,
                                      .sorter = sorter ? sorter->key : (struct backend_key){},
                                      .service = ticket->service->index,
                                      .arrived = (uint32_t)(ticket->sched.arrived / 1000),
                                      .step = step_of(ticket),
                                      .heavy = sorter != NULL,
                                      .kernel_lane = ticket->pool != NULL};

    closing_slot_save(ticket_flow(ticket), &slot);
}
