#include "core/absorb.h"

#include <sys/param.h>

#include "core/closing.h"
#include "core/confirm.h"
#include "datapath/inject.h"

/* A backend that sends this often is streaming, and only a failed write will stop it. */
#define BURSTS_MAX 10
#define BURST_MS 1000

#define FIRST_PROBE_MS 25
/* Longer than the half second in which Linux answers only one probe. */
#define PROBE_PAUSE_MS 600
#define WINDOW_MAX (1U << 30)

static void reset_backend(struct ticket *ticket, uint64_t estimate)
{
    ticket->closing->hold_until = hold_end(ticket, ticket_now(ticket), estimate);
    if (ticket->relay)
        confirm_relay_reset(ticket);
    else
        confirm_begin(ticket, false);
}

void absorb_cut(struct ticket *ticket)
{
    uint64_t estimate =
        hold_estimate(ticket, (struct last_exchange){.reset_at = ticket_now(ticket),
                                                     .active = ticket->closing->active,
                                                     .unanswered = true});

    reset_backend(ticket, estimate);
}

static void finish(struct ticket *ticket)
{
    ticket_free_port(ticket, (struct port_history){});
    ticket_finish(ticket);
}

/* Returns false if the backend has sent too much, and has been reset. */
static bool note_output(struct ticket *ticket, uint32_t size)
{
    struct closing *closing = ticket->closing;
    uint64_t now = ticket_now(ticket);
    uint64_t pause = now - MIN(now, closing->active);

    if (!closing->bursts && closing->unanswered)
        answer_times_add(&ticket_target(ticket)->answer_times, pause, now);
    if (!closing->bursts || pause >= BURST_MS) {
        if (closing->bursts++)
            closing->longest_pause = MAX(closing->longest_pause, MIN(pause, HOLD_MS_MOST));
        closing->active = now;
    }
    closing->absorbed += MIN(size, ABSORB_BYTES_MAX);
    if (closing->absorbed < ABSORB_BYTES_MAX && closing->bursts <= BURSTS_MAX)
        return true;
    /* It notices the reset at its next write. */
    reset_backend(ticket, closing->bursts > BURSTS_MAX ? now + closing->longest_pause * 5 / 4 : 0);
    return false;
}

static uint64_t deadline_of(const struct ticket *ticket)
{
    return ticket->closing->since + ticket->service->config->absorb_timeout;
}

static void look_again_at(struct ticket *ticket, uint64_t when)
{
    ticket_set_timer(ticket, MIN(when, deadline_of(ticket)));
}

void absorb_begin(struct ticket *ticket)
{
    struct closing *closing = ticket->closing;

    closing->heard_at = ticket_now(ticket);
    closing->repeats = 0;
    ticket_step(ticket, EVENT_ABSORB, NEVER);
    look_again_at(ticket, ticket_now(ticket) + FIRST_PROBE_MS);
    if (ticket->relay)
        return;
    /* The client's last window may have been shut. */
    closing->window = UINT16_MAX;
    confirm_send(ticket, 0, FLAG_ACK);
}

void absorb_on_relay_event(struct ticket *ticket)
{
    struct closing *closing = ticket->closing;
    uint32_t size = (uint32_t)relay_traffic(ticket->relay).from_backend - closing->ack;

    closing->ack += size;
    if (size && !note_output(ticket, size))
        return;
    if (relay_backend_has_ended(ticket->relay))
        finish(ticket);
}

void absorb_on_segment(struct ticket *ticket, const struct tuple *, const struct answer *segment)
{
    struct closing *closing = ticket->closing;
    uint32_t end = segment->seq + segment->size + (segment->flags & FLAG_FIN);
    uint32_t fresh = serial_after(end, closing->ack) ? end - closing->ack : 0;

    /* Only the exact number proves a reset. After another, a probe makes the backend repeat it. */
    if (segment->flags & FLAG_RST && segment->seq == closing->ack) {
        finish(ticket);
        return;
    }
    if (segment->flags & FLAG_RST)
        look_again_at(ticket, MIN(ticket->timer.node.key, ticket_now(ticket) + FIRST_PROBE_MS));
    if ((segment->flags & (FLAG_SYN | FLAG_RST | FLAG_ACK)) != FLAG_ACK || fresh > WINDOW_MAX ||
        closing->seq - segment->ack > closing->unacknowledged)
        return;
    closing->unacknowledged = closing->seq - segment->ack;
    closing->heard_at = ticket_now(ticket);
    /* Nothing is kept, so a gap needs no filling. */
    closing->ack += fresh;
    if (fresh || end != segment->seq)
        confirm_send(ticket, 0, FLAG_ACK);
    if (segment->flags & FLAG_FIN && closing->unacknowledged)
        reset_backend(ticket, 0);
    else if (segment->flags & FLAG_FIN)
        finish(ticket);
    else if (fresh && segment->size)
        note_output(ticket, fresh);
    else if (fresh) /* The gap may have held the FIN. */
        look_again_at(ticket, ticket_now(ticket) + FIRST_PROBE_MS);
}

/* The backend's answers show what it sent while the flow ended, and whether it has all data. */
static void probe(struct ticket *ticket)
{
    struct closing *closing = ticket->closing;
    uint64_t after = ticket->service->config->probe_after;
    uint64_t now = ticket_now(ticket);
    bool silent = now >= closing->heard_at + after;

    closing->repeats = MIN(closing->repeats + 1, PROBES_MAX);
    closing->unreachable = now >= closing->heard_at + vanish_time(after);
    if (closing->unreachable) {
        reset_backend(ticket, 0);
        return;
    }
    /* Nobody is left to send the rest again. */
    if (closing->unacknowledged && closing->repeats == PROBES_MAX) {
        absorb_cut(ticket);
        return;
    }
    confirm_send(ticket, PROBE_LAG, FLAG_ACK);
    if (closing->unacknowledged || closing->repeats == 1)
        look_again_at(ticket, now + PROBE_PAUSE_MS);
    else
        look_again_at(ticket, silent ? now + probe_interval(after) : closing->heard_at + after);
}

void absorb_on_timer(struct ticket *ticket)
{
    uint32_t after = ticket->service->config->probe_after;

    if (ticket_now(ticket) >= deadline_of(ticket)) {
        absorb_cut(ticket);
        return;
    }
    if (!ticket->closing->pinned)
        closing_pin(ticket);
    if (!ticket->relay) {
        probe(ticket);
        return;
    }
    relay_keep_alive(ticket->relay, after, probe_interval(after));
    look_again_at(ticket, ticket_now(ticket) + after);
}
