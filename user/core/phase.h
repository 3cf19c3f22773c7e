/*
 * The life of a ticket. Its phase changes only in ticket_step(), by the table in phase.c, and
 * dispatch.c has what each phase does about a timer, a slot, a report or a cut.
 *
 * TCP   NEW -> HELD <-> CONNECTING -> (ANSWERED) -> FORWARDED                      kernel lane
 *        |      v
 *        +-> HANDSHAKE -> WAITING <-> DIALING -> RELAYING                          relay lane
 *                          ^  v
 *                      PROXY_HEADER
 * UDP   NEW -> UDP_WAITING -> UDP_FORWARDED | UDP_RELAYING
 *
 * any of those -> ENDED -> (ABSORBING) -> (CONFIRMING) -> (HOLDING) -> ENDED -> (LINGERING) -> FREE
 *
 * Invariants, between two events:
 * - An open ticket has a place, or has left that to its flow. From ENDED on it has none.
 * - A ticket has what its traits say: see `enum phase_trait`. It may have more: one that is handed
 *   back to the listener keeps its slot, and one that is ABSORBING may keep its relay.
 * - A slot is freed once, by ticket_finish(). LINGERING and FREE tickets have no service.
 * - NEW and ENDED last only while one event is handled.
 *
 * A step that the table lacks is a bug. It aborts a sanitized build. Any other logs it and makes
 * the ticket BROKEN, and resets that one connection when its timer fires, which is at once.
 */
#pragma once

#include <stdint.h>

enum phase {
    PHASE_NEW,
    PHASE_HELD,         /* waiting, while the daemon holds its SYN */
    PHASE_HANDSHAKE,    /* with the listener */
    PHASE_PROXY_HEADER, /* accepted, and yet to send that */
    PHASE_WAITING,      /* accepted */
    PHASE_CONNECTING,   /* the SYN has gone to a backend */
    PHASE_ANSWERED,     /* the backend has answered, and the client not yet */
    PHASE_FORWARDED,
    PHASE_DIALING,
    PHASE_RELAYING,
    PHASE_UDP_WAITING,
    PHASE_UDP_FORWARDED,
    PHASE_UDP_RELAYING,
    PHASE_ENDED,
    PHASE_ABSORBING,  /* its client has closed and gone, and its backend has not */
    PHASE_CONFIRMING, /* reset, until the backend is known to have seen that */
    PHASE_HOLDING,    /* AbortHold */
    PHASE_LINGERING,  /* keeps its flow or its port, for late packets */
    PHASE_FREE,       /* its memory lasts to the end of the turn */
    PHASE_BROKEN,
    PHASE_COUNT,
};

enum ticket_event {
    EVENT_SYN_HELD,
    EVENT_LEFT_TO_LISTENER,
    EVENT_ACCEPTED,
    EVENT_HEADER_EXPECTED,
    EVENT_HEADER_READ,
    EVENT_FIRST_DATAGRAM,
    EVENT_LAUNCHED, /* on the kernel lane */
    EVENT_DIALED,   /* on the relay lane */
    EVENT_ANSWERED,
    EVENT_ESTABLISHED,
    EVENT_RETRY, /* it has not reached its backend */
    EVENT_END,
    EVENT_ABSORB,
    EVENT_CONFIRM,
    EVENT_HOLD,
    EVENT_LINGER,
    EVENT_FORGET,
    EVENT_COUNT,
};

enum phase_trait {
    IS_ARRIVING = 1 << 0,    /* not ready for a slot */
    IS_QUEUED = 1 << 1,      /* ready for one */
    ON_KERNEL_LANE = 1 << 2, /* it has a slot, a source port and a flow */
    ON_RELAY_LANE = 1 << 3,  /* it has a slot */
    IS_CLOSING = 1 << 4,     /* it has a slot and `closing` */
    IS_ESTABLISHED = 1 << 5,
    IS_UDP = 1 << 6,
    HAS_HANDSHAKE = 1 << 7,
    HAS_RELAY = 1 << 8,
    HAS_SESSION = 1 << 9,
    IS_OPEN = IS_ARRIVING | IS_QUEUED | ON_KERNEL_LANE | ON_RELAY_LANE,
};

struct phase_row {
    const char *name;
    unsigned traits;
    uint8_t next[EVENT_COUNT]; /* PHASE_NEW where the event is illegal */
};

extern const struct phase_row phase_table[PHASE_COUNT];
/* Whether a bug aborts. */
extern bool phase_is_strict;

struct ticket;

/* Moves the ticket, with the counts and the index that depend on its phase, and sets its timer. */
void ticket_step(struct ticket *ticket, enum ticket_event event, uint64_t when);
/* Puts a NEW ticket straight into the phase that it had under another daemon. */
void ticket_resume(struct ticket *ticket, enum phase phase, uint64_t when);
/* False, and the ticket is broken, if it lacks something that its phase needs. */
bool ticket_check(struct ticket *ticket);
/* Reports that the ticket met `what` in the wrong phase. */
void ticket_break(struct ticket *ticket, const char *what);
