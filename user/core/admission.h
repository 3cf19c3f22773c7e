/* From a known client to a slot: waiting, being refused, being served, and trying again. */
#pragma once

#include "core/ticket.h"

/* These three return ADMITTED, or why not. With `proven`, it may displace an unproven client. */
enum refusal admission_take_place(struct ticket *ticket, bool proven);
enum refusal admission_join_queue(struct ticket *ticket);
/* Allow and Deny, MaxPerClient and both of those, as far as the ticket has not passed them yet. */
enum refusal admission_admit(struct ticket *ticket, bool proven);

/* Sets the timer of a queued ticket, as its service's settings now have it. */
void admission_wait(struct ticket *ticket);
uint64_t admission_queue_deadline(const struct ticket *ticket);
void admission_on_queue_timeout(struct ticket *ticket);
void admission_refuse(struct ticket *ticket, enum refusal refusal);
void admission_abandon(struct ticket *ticket);

/* The ticket's backend did not take it, so it waits for one that does, or is refused. */
void admission_retry(struct ticket *ticket, const char *cause);
/* The same, but these first judge whether the backend is to blame. `error` is -errno. */
void admission_connect_failed(struct ticket *ticket, int error);
void admission_connect_timed_out(struct ticket *ticket);

/* Serves every waiter of the dirty services that can be served. */
void admission_dispatch(struct services *services);
/* Nothing is counted while there is no MaxPerClient, so a new one starts with what is open. */
void admission_count_clients(struct service *service);
