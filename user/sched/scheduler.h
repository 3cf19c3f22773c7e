/*
 * The scheduler: who runs on which backend, who waits and who is refused. Events and a clock go in,
 * decisions come out; it does no I/O and knows no lane. Every call costs O(log n).
 *
 * A ticket is idle, waiting or running. A heavy one holds its sorter slot from admission. After any
 * change, the caller takes tickets from sched_next() until it has none.
 */
#pragma once

#include <penstock/reasons.h>

#include "sched/group.h"
#include "sched/queue.h"

#define SCHED_TRIES_MAX 8

struct sched_service {
    struct sched_group directors;
    struct sched_group sorters;
    struct queue queue;
    struct heap awaiting_sorter; /* waiters whose sorter is paused */
    uint64_t arrivals;
    uint32_t waiting;
    uint32_t running;
    uint32_t max_queue;
    uint32_t slots_on_trial; /* withheld to measure a lower limit, and added to the queue */
    uint32_t spill_after;
};

void sched_init(struct sched_service *service);
void sched_free(struct sched_service *service);

/* Gives a new ticket its place in the order, which may be some time before its admission. */
void sched_number(struct sched_service *service, struct sched_ticket *ticket, uint64_t now);
/* Set the ticket's `client` and `level` first. On ADMITTED it is waiting and ready. */
enum refusal sched_admit(struct sched_service *service, struct sched_ticket *ticket, bool heavy,
                         uint64_t now);
/* Does nothing to a ticket that is not waiting. */
void sched_set_ready(struct sched_service *service, struct sched_ticket *ticket, bool ready);
/* Whether some of the waiters have no slot ahead of them. */
bool sched_has_queue(const struct sched_service *service);

/* The first ready ticket, now running on a director; or NULL. */
struct sched_ticket *sched_next(struct sched_service *service, uint64_t now);
/* When time alone may let sched_next() find one, or UINT64_MAX. */
uint64_t sched_next_change(const struct sched_service *service, uint64_t now);
/* Call after a change to a sorter's terms. */
void sched_review_sorters(struct sched_service *service);
/* Moves the ticket's sorter slot to another sorter, if one has room. */
void sched_change_sorter(struct sched_service *service, struct sched_ticket *ticket, uint64_t now);

/* Counts a ticket that was filled in from another daemon's. A waiting one is not yet ready. */
void sched_adopt(struct sched_service *service, struct sched_ticket *ticket);
/* Makes the ticket idle, from any state. */
void sched_release(struct sched_service *service, struct sched_ticket *ticket);

/* A running ticket could not connect, through no backend's fault, and waits in its old place. */
void sched_put_back(struct sched_service *service, struct sched_ticket *ticket);
/* Marks the backend as failing: it backs off, and gets only trials until one succeeds. */
void sched_blame(struct sched_backend *backend, uint64_t now);
/*
 * `backend`, one of the running ticket's two, did not take the connection. Returns true if the
 * ticket waits again in its old place, and false if it has run out of backends and is idle. A
 * `patient` ticket waits for backends that are failing.
 */
bool sched_fail(struct sched_service *service, struct sched_ticket *ticket,
                struct sched_backend *backend, bool patient, uint64_t now);
void sched_succeed(struct sched_backend *backend);
