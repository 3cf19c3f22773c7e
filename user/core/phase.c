#include "core/phase.h"

#include <stdlib.h>

#include "base/log.h"
#include "core/slab.h"
#include "core/ticket.h"

/* clang-format off */
#define ON(event, phase) [EVENT_##event] = PHASE_##phase
#define ROW(phase, traits, ...) [PHASE_##phase] = {#phase, traits, {__VA_ARGS__}}

const struct phase_row phase_table[PHASE_COUNT] = {
    ROW(NEW, 0,
        ON(SYN_HELD, HELD), ON(LEFT_TO_LISTENER, HANDSHAKE), ON(ACCEPTED, WAITING),
        ON(FIRST_DATAGRAM, UDP_WAITING)),
    ROW(HELD, IS_QUEUED | HAS_HANDSHAKE,
        ON(LAUNCHED, CONNECTING), ON(LEFT_TO_LISTENER, HANDSHAKE), ON(RETRY, HELD), ON(END, ENDED)),
    ROW(HANDSHAKE, IS_ARRIVING | HAS_HANDSHAKE,
        ON(ACCEPTED, WAITING), ON(END, ENDED)),
    ROW(PROXY_HEADER, IS_ARRIVING | HAS_HANDSHAKE | HAS_RELAY,
        ON(HEADER_READ, WAITING), ON(END, ENDED)),
    ROW(WAITING, IS_QUEUED | HAS_HANDSHAKE | HAS_RELAY,
        ON(HEADER_EXPECTED, PROXY_HEADER), ON(DIALED, DIALING), ON(RETRY, WAITING), ON(END, ENDED)),
    ROW(CONNECTING, ON_KERNEL_LANE | HAS_HANDSHAKE,
        ON(ANSWERED, ANSWERED), ON(ESTABLISHED, FORWARDED), ON(RETRY, HELD), ON(END, ENDED)),
    ROW(ANSWERED, ON_KERNEL_LANE | HAS_HANDSHAKE,
        ON(ESTABLISHED, FORWARDED), ON(END, ENDED)),
    ROW(FORWARDED, ON_KERNEL_LANE | IS_ESTABLISHED,
        ON(END, ENDED)),
    ROW(DIALING, ON_RELAY_LANE | HAS_HANDSHAKE | HAS_RELAY,
        ON(ESTABLISHED, RELAYING), ON(RETRY, WAITING), ON(END, ENDED)),
    ROW(RELAYING, ON_RELAY_LANE | IS_ESTABLISHED | HAS_RELAY,
        ON(END, ENDED)),
    ROW(UDP_WAITING, IS_UDP | IS_QUEUED | HAS_SESSION,
        ON(LAUNCHED, UDP_FORWARDED), ON(DIALED, UDP_RELAYING), ON(RETRY, UDP_WAITING), ON(END, ENDED)),
    ROW(UDP_FORWARDED, IS_UDP | ON_KERNEL_LANE | IS_ESTABLISHED,
        ON(END, ENDED)),
    ROW(UDP_RELAYING, IS_UDP | ON_RELAY_LANE | IS_ESTABLISHED | HAS_SESSION,
        ON(END, ENDED)),
    ROW(ENDED, 0,
        ON(ABSORB, ABSORBING), ON(CONFIRM, CONFIRMING), ON(HOLD, HOLDING), ON(END, ENDED),
        ON(LINGER, LINGERING), ON(FORGET, FREE)),
    ROW(ABSORBING, IS_CLOSING,
        ON(CONFIRM, CONFIRMING), ON(HOLD, HOLDING), ON(END, ENDED)),
    ROW(CONFIRMING, IS_CLOSING,
        ON(HOLD, HOLDING), ON(END, ENDED)),
    ROW(HOLDING, IS_CLOSING,
        ON(END, ENDED)),
    ROW(LINGERING, 0,
        ON(FORGET, FREE)),
    ROW(FREE, 0),
    ROW(BROKEN, 0,
        ON(END, ENDED)),
};
/* clang-format on */

bool phase_is_strict = __has_feature(address_sanitizer);

static void count_phase(const struct ticket *ticket, int change)
{
    struct service *service = ticket->service;

    if (ticket_is(ticket, ON_KERNEL_LANE))
        service->running.kernel += change;
    else if (ticket_is(ticket, ON_RELAY_LANE))
        service->running.relay += change;
    else if (ticket_is(ticket, IS_CLOSING))
        service->closing += change;
    else if (ticket_is(ticket, IS_ARRIVING) && ticket->sched.state == TICKET_IDLE)
        service->arriving += change;
    if (ticket->phase == PHASE_CONFIRMING)
        service->tickets->confirming += change;
    if (ticket_is(ticket, IS_UDP))
        service->session_count += change;
}

static void enter(struct ticket *ticket, enum phase phase, uint64_t when)
{
    if (ticket->phase == PHASE_HANDSHAKE)
        HASH_DEL(ticket->service->tickets->in_handshake, ticket->handshake);
    count_phase(ticket, -1);
    ticket->phase = phase;
    count_phase(ticket, +1);
    if (phase == PHASE_HANDSHAKE)
        HASH_ADD_KEYPTR(hh, ticket->service->tickets->in_handshake, &ticket->client,
                        sizeof(ticket->client), ticket->handshake);
    if (ticket->service)
        ticket_set_timer(ticket, when);
}

void ticket_break(struct ticket *ticket, const char *what)
{
    if (ticket->phase == PHASE_BROKEN)
        return;
    log_line("bug: the ticket of %s met %s in phase %s, so its connection ends",
             address_text(&ticket->client.remote).text, what, phase_table[ticket->phase].name);
    if (phase_is_strict) {
        log_writer_flush();
        abort();
    }
    if (ticket->service)
        enter(ticket, PHASE_BROKEN, 0);
}

void ticket_step(struct ticket *ticket, enum ticket_event event, uint64_t when)
{
    enum phase next = phase_table[ticket->phase].next[event];
    char what[sizeof("event 255")];

    if (next != PHASE_NEW) {
        enter(ticket, next, when);
        return;
    }
    snprintf(what, sizeof(what), "event %u", (uint8_t)event);
    ticket_break(ticket, what);
}

void ticket_resume(struct ticket *ticket, enum phase phase, uint64_t when)
{
    if (ticket->phase == PHASE_NEW)
        enter(ticket, phase, when);
    else
        ticket_break(ticket, "a restore");
}

bool ticket_check(struct ticket *ticket)
{
    unsigned lacks =
        (ticket->handshake ? 0 : HAS_HANDSHAKE) | (ticket->relay ? 0 : HAS_RELAY) |
        (ticket->session ? 0 : HAS_SESSION) | (ticket->closing ? 0 : IS_CLOSING) |
        (ticket->pool ? 0 : ON_KERNEL_LANE) |
        (ticket->sched.state == TICKET_RUNNING ? 0 : ON_KERNEL_LANE | ON_RELAY_LANE | IS_CLOSING);

    if (!ticket_is(ticket, lacks))
        return true;
    ticket_break(ticket, "an event without its parts");
    return false;
}
