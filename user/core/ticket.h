/* Making tickets, and giving back what they hold. */
#pragma once

#include "core/model.h"

/* Whether the pool is below its ceiling. */
bool tickets_have_room(struct conductor *conductor, enum pool_kind kind);
struct ticket *ticket_new(struct service *service, const struct tuple *client, uint32_t generation);
/* For tickets that come from another daemon: these keep their ids, and take turns with no others.
 */
struct ticket *ticket_restore(struct conductor *conductor, uint32_t id);
/* Sets the source port of such a ticket, and keeps it from others if it is still `in_use`. */
void ticket_adopt_port(struct conductor *conductor, struct ticket *ticket, const struct tuple *back,
                       bool in_use);
/* Gives a new ticket its opening and its place in the order. */
void ticket_begin_opening(struct ticket *ticket, bool heavy);
void ticket_end_opening(struct ticket *ticket);

bool ticket_exists(const struct conductor *conductor, uint32_t id, uint32_t generation);
/* These two return NULL if there is none. They wake one that dozes, until its next timer. */
struct ticket *ticket_find(struct conductor *conductor, uint32_t id, uint32_t generation);
struct ticket *ticket_at(struct conductor *conductor, uint32_t id);

struct ticket_walk {
    void (*visit)(struct ticket *ticket, void *context);
    void *context;
    const struct service *service; /* if only its tickets are wanted */
    uint32_t first;
    uint32_t count; /* of ids; 0 for all */
};

/* A ticket that dozes is awake only for its visit. */
void tickets_walk(struct conductor *conductor, struct ticket_walk walk);
/* The ticket whose handshake with a listener has this tuple, or NULL. */
struct ticket *ticket_in_handshake(const struct conductor *conductor, const struct tuple *client);

/* Moves the ticket, with the counts and the index that depend on its phase, and sets its timer. */
void ticket_enter(struct ticket *ticket, enum phase phase, uint64_t when);
void ticket_set_timer(struct ticket *ticket, uint64_t when);
/* The same, unless it is set to fire sooner. */
void ticket_hasten_timer(struct ticket *ticket, uint64_t when);
struct ticket *ticket_of_sched(const struct sched_ticket *sched);
/* Whether its connection is waiting or running. */
bool ticket_is_open(const struct ticket *ticket);
/* Whether its connection has ended, and it still has its slot. */
bool ticket_is_closing(const struct ticket *ticket);
bool ticket_is_session(const struct ticket *ticket);
bool ticket_on_kernel_lane(const struct ticket *ticket);

/* The backend that a running ticket connects to. */
struct backend *ticket_target(const struct ticket *ticket);
enum command_result ticket_order(const struct ticket *ticket, enum opcode opcode);
/* On any lane. `flow` is its last known state, or NULL. */
struct relay_traffic ticket_traffic(const struct ticket *ticket, const struct flow *flow);
void ticket_drop_flow(struct ticket *ticket);

/*
 * The connection is over, as `ticket->ending` says: its sockets are closed and its place is free.
 * The slot is not. `flow` is its last state, or NULL.
 */
void ticket_disconnect(struct ticket *ticket, const struct flow *flow);
/* The same, but its relay stays. */
void ticket_give_up_place(struct ticket *ticket, const struct flow *flow);
/* Gives back everything. A ticket that has a port lingers, and any other is freed. */
void ticket_finish(struct ticket *ticket);
void ticket_end(struct ticket *ticket, enum ending ending);
void ticket_linger(struct conductor *conductor, struct ticket *ticket, uint64_t until);
/* Keeps the port of an earlier daemon's session from other clients. */
void ticket_quarantine(struct conductor *conductor, const struct tuple *back,
                       const struct return_path *path);
/* Forgets flows that have lingered long enough, or are too many. False if more are due. */
bool tickets_reap(struct conductor *conductor);
void tickets_free(struct conductor *conductor);
