#include "conductor/relay_watch.h"

#include "conductor/confirm.h"
#include "conductor/idle.h"
#include "conductor/ticket.h"

/* Most connections are over by then, and are spared the system calls. */
#define KEEP_ALIVE_DELAY_MS 900

/* No event says that a send queue has emptied, and a reader that stalls must not hold the slot. */
#define FLUSH_POLL_MS 10
#define FLUSH_POLLS_MAX 200

void relay_watch_keep_alive(const struct ticket *ticket)
{
    uint32_t after = ticket->service->config->probe_after;

    relay_keep_alive(ticket->relay, after, after / (PROBES_MAX + 1));
}

void relay_watch_on_timer(struct ticket *ticket)
{
    if (!relay_is_flushing(ticket->relay)) {
        if (!ticket->probed_at)
            relay_watch_keep_alive(ticket);
        ticket->probed_at = 1;
        idle_judge(ticket, ticket->service->conductor->now - relay_traffic(ticket->relay).active,
                   NEVER);
        return;
    }
    ticket_set_timer(ticket, ticket->service->conductor->now + FLUSH_POLL_MS);
    relay_check_flushed(ticket->relay, ++ticket->probes == FLUSH_POLLS_MAX);
}

void relay_watch_begin(struct ticket *ticket)
{
    ticket_enter(ticket, PHASE_RELAYING, ticket->service->conductor->now + KEEP_ALIVE_DELAY_MS);
    idle_retime(ticket);
}

void relay_watch_on_news(struct ticket *ticket, enum relay_news news)
{
    switch (news) {
    case RELAY_FLUSHING:
        ticket_enter(ticket, PHASE_RELAYING, ticket->service->conductor->now + FLUSH_POLL_MS);
        break;
    case RELAY_CLIENT_RESET:
        confirm_relay_reset(ticket, ENDING_CLIENT_RESET);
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
