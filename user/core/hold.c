#include "core/hold.h"

#include <sys/param.h>

#include <penstock/answers.h>

#include "core/closing.h"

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

void hold_session(struct ticket *ticket, uint64_t active, uint64_t until)
{
    ticket->closing = must_calloc(1, sizeof(*ticket->closing));
    *ticket->closing = (struct closing){.hold_until = until, .active = active};
    hold_begin(ticket);
}
