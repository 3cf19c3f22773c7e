#include "core/relay_watch.h"

#include <sys/param.h>

#include "core/absorb.h"
#include "core/closing.h"
#include "core/half_closed.h"
#include "core/hold.h"
#include "core/idle.h"
#include "core/ticket.h"

/* Most connections are over by then, and are spared the system calls. */
#define KEEP_ALIVE_DELAY_MS 900

/* No event says that a send queue has emptied, and a reader that stalls must not hold the slot. */
#define FLUSH_POLL_MS 10
#define FLUSH_POLLS_MAX 200

void relay_watch_keep_alive(const struct ticket *ticket)
{
    uint32_t after = ticket->service->config->probe_after;

    relay_keep_alive(ticket->relay, after, probe_interval(after));
}

static void review(struct ticket *ticket)
{
    const struct service_config *config = ticket->service->config;
    uint64_t now = ticket->service->conductor->loop.now;

    if (!ticket->probed_at) {
        relay_watch_keep_alive(ticket);
        relay_report_changes(ticket->relay);
        hold_note_answer(ticket, relay_longest_answer(ticket->relay));
    }
    ticket->probed_at = 1;

    /* Keep-alives do not run while data is in flight. */
    struct relay_silence silence = relay_silence(ticket->relay);
    uint64_t vanished = vanish_time(config->probe_after);

    if (MAX(silence.client, silence.backend) >= vanished) {
        closing_begin_relay(ticket, ENDING_VANISHED);
        return;
    }
    if (config->idle_timeout.most)
        relay_note_progress(ticket->relay);

    uint64_t half_closed = half_closed_judge(ticket, NULL);
    uint64_t next = silence.client || silence.backend
                        ? vanished - MAX(silence.client, silence.backend)
                        : config->probe_after;

    if (half_closed)
        idle_judge_traffic(ticket, relay_traffic(ticket->relay), MIN(half_closed, now + next));
}

void relay_watch_on_timer(struct ticket *ticket)
{
    if (!relay_is_flushing(ticket->relay)) {
        review(ticket);
        return;
    }
    ticket_set_timer(ticket, ticket->service->conductor->loop.now + FLUSH_POLL_MS);
    relay_check_flushed(ticket->relay, ++ticket->probes == FLUSH_POLLS_MAX);
}

void relay_watch_begin(struct ticket *ticket)
{
    ticket_enter(ticket, PHASE_RELAYING,
                 ticket->service->conductor->loop.now + KEEP_ALIVE_DELAY_MS);
    idle_retime(ticket);
}

void relay_watch_on_news(struct ticket *ticket, enum relay_event news)
{
    switch (news) {
    case RELAY_FLUSHING:
        ticket_enter(ticket, PHASE_RELAYING, ticket->service->conductor->loop.now + FLUSH_POLL_MS);
        break;
    case RELAY_CHANGED:
        hold_note_answer(ticket, relay_longest_answer(ticket->relay));
        half_closed_retime(ticket, NULL);
        break;
    case RELAY_ABSORBED:
        absorb_on_relay_news(ticket);
        break;
    case RELAY_CLIENT_RESET:
        closing_begin_relay(ticket, ENDING_CLIENT_RESET);
        break;
    case RELAY_BACKEND_RESET:
        ticket_end(ticket, ENDING_BACKEND_RESET);
        break;
    case RELAY_FINISHED:
        ticket_end(ticket, ENDING_FINISHED);
        break;
    default:
        break;
    }
}
