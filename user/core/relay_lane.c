#include "core/relay_lane.h"

#include <errno.h>

#include "core/admission.h"
#include "core/path.h"
#include "core/proxied.h"
#include "core/relay_watch.h"
#include "core/ticket.h"
#include "health/fitness.h"

void relay_lane_on_dial_timer(struct ticket *ticket)
{
    relay_cancel_connect(ticket->relay);
    ticket->opening->queued = true;
    admission_connect_timed_out(ticket);
}

static bool has_left(const struct ticket *ticket)
{
    return relay_client_left(ticket->relay, ticket->service->config->abandon_on_close);
}

void relay_lane_start(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct backend *backend = ticket_target(ticket);
    struct destination destination;

    /* The event that says so may not have been read yet. */
    if (ticket->opening->queued && has_left(ticket)) {
        admission_abandon(ticket);
        return;
    }

    int error = path_destination(backend, &destination) ? relay_connect(ticket->relay, &destination)
                                                        : -EADDRNOTAVAIL;

    if (error)
        admission_connect_failed(ticket, error);
    else
        ticket_enter(ticket, PHASE_DIALING,
                     service->conductor->loop.now + service->config->connect_timeout + 1);
}

static void on_connected(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct backend *backend = ticket_target(ticket);

    fitness_connect_succeeded(backend);
    proxied_send_header(ticket, backend->config.send_proxy);
    backend->served++;
    service->totals.served.relay++;
    service->totals.relayed[ticket->opening->relay_reason]++;
    ticket_end_opening(ticket);
    relay_watch_begin(ticket);
}

void relay_lane_on_news(void *owner, enum relay_event news)
{
    struct ticket *ticket = owner;

    switch (news) {
    case RELAY_WAITER_READABLE:
        if (ticket->phase == PHASE_GREETING)
            proxied_read_header(ticket);
        else if (has_left(ticket))
            admission_abandon(ticket);
        break;
    case RELAY_CONNECTED:
        on_connected(ticket);
        break;
    case RELAY_CONNECT_FAILED:
        ticket->opening->queued = true;
        admission_connect_failed(ticket, relay_connect_error(ticket->relay));
        break;
    default:
        relay_watch_on_news(ticket, news);
    }
}
