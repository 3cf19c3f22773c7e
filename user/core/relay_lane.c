#include "core/relay_lane.h"

#include <errno.h>
#include <sys/param.h>

#include "core/absorb.h"
#include "core/admission.h"
#include "core/arrival.h"
#include "core/closing.h"
#include "core/half_closed.h"
#include "core/idle.h"

/* Most connections are over by then, and are spared the system calls. */
#define KEEP_ALIVE_DELAY_MS 900

/* No event says that a send queue has emptied, and a reader that stalls must not hold the slot. */
#define FLUSH_POLL_MS 10
#define FLUSH_POLLS_MAX 200

void relay_lane_on_dial_timer(struct ticket *ticket)
{
    relay_cancel_connect(ticket->relay);
    ticket->handshake->queued = true;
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
    if (ticket->handshake->queued && has_left(ticket)) {
        admission_abandon(ticket);
        return;
    }

    int error = path_destination(backend, &destination) ? relay_connect(ticket->relay, &destination)
                                                        : -EADDRNOTAVAIL;

    if (error)
        admission_connect_failed(ticket, error);
    else
        ticket_step(ticket, EVENT_DIALED,
                    service->loop->now + service->config->connect_timeout + 1);
}

static void send_header(const struct ticket *ticket, enum proxy_version version)
{
    struct tuple client = ticket->client;
    char header[PROXY_HEADER_WRITE_MAX];

    if (version == PROXY_NONE)
        return;
    if (ticket->handshake->has_header) {
        client.local = ticket->handshake->destination.address;
        client.local_port = ticket->handshake->destination.port;
    }
    relay_send_first(ticket->relay, header, proxy_header_write(version, &client, header));
}

static void on_connected(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct backend *backend = ticket_target(ticket);

    health_connect_succeeded(backend);
    send_header(ticket, backend->config.send_proxy);
    backend->served++;
    service->totals.served.relay++;
    service->totals.relayed[ticket->handshake->relay_reason]++;
    ticket_step(ticket, EVENT_ESTABLISHED, service->loop->now + KEEP_ALIVE_DELAY_MS);
    ticket_end_handshake(ticket);
    relay_lane_retime(ticket);
}

void relay_lane_on_event(void *owner, enum relay_event event)
{
    struct ticket *ticket = owner;

    if (!ticket_check(ticket) || ticket->phase == PHASE_BROKEN)
        return;
    switch (event) {
    case RELAY_WAITER_READABLE:
        if (ticket->phase == PHASE_PROXY_HEADER)
            arrival_read_header(ticket);
        else if (has_left(ticket))
            admission_abandon(ticket);
        break;
    case RELAY_CONNECTED:
        on_connected(ticket);
        break;
    case RELAY_CONNECT_FAILED:
        ticket->handshake->queued = true;
        admission_connect_failed(ticket, relay_connect_error(ticket->relay));
        break;
    case RELAY_FLUSHING:
        ticket_set_timer(ticket, ticket_now(ticket) + FLUSH_POLL_MS);
        break;
    case RELAY_CHANGED:
        backend_note_answer(ticket_target(ticket), relay_longest_answer(ticket->relay));
        half_closed_retime(ticket, NULL);
        break;
    case RELAY_ABSORBED:
        absorb_on_relay_event(ticket);
        break;
    case RELAY_CLIENT_RESET:
        closing_begin_relay(ticket, ENDING_CLIENT_RESET);
        break;
    case RELAY_BACKEND_RESET:
    case RELAY_FINISHED:
        ticket_end(ticket, event == RELAY_FINISHED ? ENDING_FINISHED : ENDING_BACKEND_RESET);
    }
}

void relay_lane_keep_alive(const struct ticket *ticket)
{
    uint32_t after = ticket->service->config->probe_after;

    relay_keep_alive(ticket->relay, after, probe_interval(after));
}

static void review(struct ticket *ticket)
{
    const struct service_config *config = ticket->service->config;
    uint64_t now = ticket_now(ticket);

    if (!ticket->probed_at) {
        relay_lane_keep_alive(ticket);
        relay_report_changes(ticket->relay);
        backend_note_answer(ticket_target(ticket), relay_longest_answer(ticket->relay));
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

void relay_lane_on_timer(struct ticket *ticket)
{
    if (!relay_is_flushing(ticket->relay)) {
        review(ticket);
        return;
    }
    ticket_set_timer(ticket, ticket_now(ticket) + FLUSH_POLL_MS);
    relay_check_flushed(ticket->relay, ++ticket->probes == FLUSH_POLLS_MAX);
}

void relay_lane_retime(struct ticket *ticket)
{
    idle_retime(ticket);
    half_closed_retime(ticket, NULL);
}
