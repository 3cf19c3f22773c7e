/* From a SYN or an accepted socket to a slot: arriving, waiting, being refused, being served. */
#pragma once

#include "core/model.h"

/* A handshake that is not finished by then is looked into, and by then given up. */
#define HANDSHAKE_PROMPT_MS 100
#define HANDSHAKE_TIMEOUT_MS 5000

void admission_on_arrival(struct conductor *conductor, const struct report *report);
void admission_on_lost_race(struct conductor *conductor, const struct report *report);
void admission_on_accept(const struct listener *listener, int fd, const struct tuple *client);
/* An accepted connection's client is who the ticket says. */
void admission_on_known_client(struct ticket *ticket);
/* False if it is refused. */
bool admission_on_session(struct ticket *ticket, bool out_of_hops);

/* Lets the listener answer a held SYN. The ticket keeps its place, and its slot if it has one. */
void admission_hand_back(struct ticket *ticket, enum relay_reason why);
/* Resets the client of a ticket that has not reached a backend. */
void admission_turn_away(struct ticket *ticket, enum ending ending);
void admission_refuse(struct ticket *ticket, enum refusal refusal);
void admission_abandon(struct ticket *ticket);
/* The ticket's backend did not take it, so it waits for one that does, or is refused. */
void admission_retry(struct ticket *ticket, const char *cause);
/* The same, but these first judge whether the backend is to blame. `error` is -errno. */
void admission_connect_failed(struct ticket *ticket, int error);
/* From the ticket's timer. */
void admission_connect_timed_out(struct ticket *ticket);
/* Sets the timer of a ticket that is waiting, as its service's settings now have it. */
void admission_wait(struct ticket *ticket);

/* Serves every waiter that can be served. */
void admission_settle(struct conductor *conductor);

void admission_on_handshake_timer(struct ticket *ticket);
void admission_on_wait_timer(struct ticket *ticket);
