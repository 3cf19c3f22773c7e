/*
 * The order of a service's waiters. Each priority level is a heap by round, and then by arrival.
 * Without FairShare all have one round; with it, each of a client's waiters has the next. Between
 * levels, the first in each competes by its age, less a handicap for each level.
 *
 * A waiter that is not *ready* is in mid-handshake: it keeps its place, and others may overtake it.
 */
#pragma once

#include "base/heap.h"
#include "config/config.h"

#define QUEUE_LEVELS (CONFIG_PRIORITIES_MAX + 1)

enum ticket_state {
    TICKET_IDLE,
    TICKET_WAITING,
    TICKET_RUNNING,
};

struct sched_ticket {
    struct heap_node node; /* the key is its round */
    struct sched_backend *director;
    struct sched_backend *sorter;
    uint64_t number; /* in the order of arrival */
    uint64_t arrived;
    uint64_t client; /* a hash of its address */
    uint8_t level;
    uint8_t state;
    uint8_t failures;
    bool has_share;     /* it counts in `shares` */
    bool awaits_sorter; /* not ready, and in the scheduler's heap of such tickets */
};

struct queue_level {
    struct heap ready;
    uint64_t served_round;
    uint64_t last_round;
};

struct queue {
    struct queue_level levels[QUEUE_LEVELS];
    struct queue_share *shares;
    uint32_t occupied; /* a bit for each level with a ready ticket */
    uint32_t aging;
    bool fair;
};

void queue_init(struct queue *queue);
void queue_free(struct queue *queue);

/* Gives a new waiter its round. */
void queue_join(struct queue *queue, struct sched_ticket *ticket);
/* For a waiter that has its round from another daemon. */
void queue_adopt(struct queue *queue, const struct sched_ticket *ticket);
void queue_set_ready(struct queue *queue, struct sched_ticket *ticket, bool ready);
void queue_leave(struct queue *queue, struct sched_ticket *ticket, bool served);
struct sched_ticket *queue_first(const struct queue *queue);
