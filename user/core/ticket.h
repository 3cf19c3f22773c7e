/* One connection or UDP session, from its first packet until nothing is left of it. */
#pragma once

#include "core/backend.h"
#include "core/phase.h"
#include "core/service.h"
#include "datapath/flows.h"
#include "datapath/port_pool.h"
#include "relay/relay.h"

/* A handshake that is not finished by the first is looked into, and by the second given up. */
#define HANDSHAKE_PROMPT_MS 100
#define HANDSHAKE_TIMEOUT_MS 5000

/* What a TCP ticket needs only until its connection is established. */
struct handshake {
    struct ticket *ticket;
    struct handshake *prev, *next; /* in the service's `handshakes` */
    struct handshake *prev_unanswered, *next_unanswered;
    UT_hash_handle hh; /* in `tickets->in_handshake` */
    struct syn syn;
    uint64_t since; /* the start of the handshake or the connect that is under way */
    uint64_t resend_at;
    struct port_history history; /* of the port being tried */
    struct endpoint destination; /* from its PROXY header */
    enum relay_reason relay_reason;
    int test_socket; /* tries the backend through the host's own stack */
    bool has_test_socket;
    uint8_t resends;
    uint8_t bounces;
    uint8_t flips;
    bool has_header;
    bool port_was_used;
    bool queued; /* it has had to wait */
};

struct ticket {
    /* ticket.c sets these when it makes the ticket, and phase.c the phase. */
    struct timer timer;
    struct service *service;
    struct tuple client; /* after a PROXY header, the remote end is the one that it names */
    uint32_t id;
    uint32_t generation;
    uint8_t phase;
    bool heavy;

    /* What it holds. Whoever takes one of these sets it, and ticket.c gives all of them back. */
    bool owns_place : 1;
    bool owns_flow : 1; /* in a state that the forwarder does not carry */
    bool owns_port : 1;
    bool counts_for_client : 1;
    bool has_idle_socket : 1;
    uint16_t port;
    uint16_t linger_ms; /* for its port or its idle socket */
    struct port_pool *pool;
    struct sched_ticket sched; /* the scheduler's own */
    struct handshake *handshake;
    struct relay *relay;
    struct session *session;
    struct closing *closing;

    /* These belong to the code of the present phase. */
    struct ticket *prev, *next; /* among the half-closed, the lingering or the freed */
    union {
        uint32_t probed_at;
        uint32_t unanswered_since; /* of a running session; 0: it is not */
        int idle_socket;           /* keeps a relayed session's port from others */
    };
    uint32_t waited; /* until it last got a slot */
    struct flow_hops hops;
    uint8_t probes;
    uint8_t ending;
    uint8_t refusal;
    bool answer_noted : 1; /* of a session */
    bool sampled : 1;      /* a session that is left to run its full SessionTimeout */
};

static inline bool ticket_is(const struct ticket *ticket, unsigned any_trait)
{
    return phase_table[ticket->phase].traits & any_trait;
}

static inline uint64_t ticket_now(const struct ticket *ticket)
{
    return ticket->service->loop->now;
}

static inline enum pool_kind pool_kind_of(const struct tuple *tuple)
{
    return tuple->protocol == IPPROTO_UDP ? POOL_UDP : POOL_TCP;
}

/* Whether the pool is below its ceiling. */
bool tickets_have_room(struct tickets *tickets, enum pool_kind kind);
/* It takes its turn in the order of arrival. */
struct ticket *ticket_new(struct service *service, const struct tuple *client, uint32_t generation,
                          bool heavy);

#define ANY_TICKET_ID UINT32_MAX

/*
 * Rebuilds an earlier daemon's ticket from `known`, whichever map or stream that is from: it takes
 * the id, counts the slots, and claims the port of `back`. The caller attaches the ticket's parts,
 * and then calls ticket_resume() or ticket_linger().
 */
struct ticket *ticket_restore(struct tickets *tickets, const struct ticket *known,
                              const struct tuple *back);

bool ticket_exists(const struct tickets *tickets, uint32_t id, uint32_t generation);
/* These two return NULL if there is none. They unpack one that is packed. */
struct ticket *ticket_find(struct tickets *tickets, uint32_t id, uint32_t generation);
struct ticket *ticket_at(struct tickets *tickets, uint32_t id);
/* The ticket whose handshake with a listener has this tuple, or NULL. */
struct ticket *ticket_in_handshake(const struct tickets *tickets, const struct tuple *client);

struct ticket_walk {
    void (*visit)(struct ticket *ticket, void *context);
    void *context;
    const struct service *service; /* if only its tickets are wanted */
    uint32_t first;
    uint32_t count; /* of ids; 0 for all */
};

/* A packed ticket is unpacked only for its visit. */
void tickets_walk(struct tickets *tickets, struct ticket_walk walk);

void ticket_set_timer(struct ticket *ticket, uint64_t when);
void ticket_set_timer_sooner(struct ticket *ticket, uint64_t when);
/* The backend that a running ticket connects to. */
struct backend *ticket_target(const struct ticket *ticket);
struct flow_id ticket_flow(const struct ticket *ticket);

void ticket_begin_handshake(struct ticket *ticket);
void ticket_end_handshake(struct ticket *ticket);
void handshake_close_test(struct handshake *handshake);
void ticket_set_relay(struct ticket *ticket, struct relay *relay);
void ticket_close_relay(struct ticket *ticket);
void ticket_drop_flow(struct ticket *ticket);
/* Takes a source port toward its backend, unless the grant's is 0. */
struct port_grant ticket_take_port(struct ticket *ticket, const struct syn_numbers *numbers);
/* Others may have the port. The ticket remembers it, to remove its flow later. */
void ticket_free_port(struct ticket *ticket, struct port_history history);
/* The same, for a port that no flow has. */
void ticket_drop_port(struct ticket *ticket, struct port_history history);

/*
 * The connection is over, as `ticket->ending` says, and its place is free. Its slot and its relay
 * stay. `flow` is its last state, or NULL.
 */
void ticket_disconnect(struct ticket *ticket, const struct flow *flow);
/* These two give back everything. A ticket that has a port lingers, and any other is freed. */
void ticket_finish(struct ticket *ticket);
void ticket_end(struct ticket *ticket, enum ending ending);
void ticket_linger(struct tickets *tickets, struct ticket *ticket, uint64_t until);

/* Ends a turn: frees tickets that have ended or lingered enough. False if more are due. */
bool tickets_reap(struct tickets *tickets);
/* For a stop. What the kernel carries stays there. */
void tickets_close(struct tickets *tickets);
