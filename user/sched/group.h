/*
 * The directors of a service, or its sorters, and the choice among them in O(log n).
 *
 * A backend that failed a connection is *failing* until one succeeds. Between trials it is in
 * *back-off* and is not chosen, unless that would leave no backend in the open tiers. A *paused*
 * one is expected back in a moment: its clients wait for it, and the next tier stays closed.
 */
#pragma once

#include <stddef.h>

#include <penstock/limit.h>

#include "base/heap.h"
#include "config/config.h"

#define SCHED_BACKOFF_MS 1000

enum tier {
    TIER_PRIMARY,
    TIER_SPILL,  /* when the primaries are full */
    TIER_BACKUP, /* when no other is up */
    TIER_COUNT,
};

/* All that the choice knows of a backend's settings and health. */
struct sched_terms {
    uint32_t limit;
    uint32_t weight;  /* as configured; 0 for one that is removed */
    uint32_t percent; /* of that weight, for now; at least 1 */
    uint32_t position;
    enum tier tier;
    bool out;       /* down, drained or removed */
    bool has_check; /* it counts as up while it is failing, until the check puts it out */
    bool paused;
};

struct sched_backend {
    struct heap_node node; /* in its tier's `available` */
    struct sched_group *group;
    struct sched_backend *prev, *next;                 /* in the group's `members` */
    struct sched_backend *prev_backoff, *next_backoff; /* in the group's `in_backoff` */
    struct sched_terms terms;
    uint64_t identity;      /* the same on every gateway, for hashing */
    uint64_t turn;          /* among equals, the lowest goes first */
    uint64_t last_pick;     /* and among equal turns */
    uint64_t backoff_until; /* 0 outside back-off */
    uint32_t running;
    bool failing;
};

struct sched_tier {
    struct heap available;
    uint64_t free_slots;   /* of the available backends */
    uint64_t paused_slots; /* free, but for a pause */
    uint32_t up;           /* backends that keep the next tier closed */

    /* These leave out backends that are out or have a limit of 0. */
    uint32_t eligible; /* not in back-off */
    uint32_t healthy;  /* not failing */
};

struct sched_group {
    struct sched_tier tiers[TIER_COUNT];
    struct sched_backend *members;
    struct sched_backend *in_backoff; /* the first to end comes first */
    enum balance balance;
    uint32_t total_limit;
    uint32_t running;
    uint64_t slots; /* of the backends that are not out, backups aside */
    uint64_t clock; /* the latest turn that was taken */
    uint64_t picks;
    uint64_t patient_until; /* till then, a failing backend may only be restarting */
    uint32_t usable;        /* backends that are not out, and have a limit above 0 */
    uint32_t eligible;      /* of those, as in `sched_tier`, summed over the open tiers */
    uint32_t healthy;
    bool ignores_pauses; /* a slot is taken ahead of its use, so a pause does not withhold it */

    struct ring_point *ring; /* made when first needed */
    size_t ring_size;
};

void group_init(struct sched_group *group);
void group_free(struct sched_group *group);
void group_set_balance(struct sched_group *group, enum balance balance);

/* The backend is `out` until its terms are set. */
void group_add(struct sched_group *group, struct sched_backend *backend, uint64_t identity);
/* It must have nothing running. */
void group_remove(struct sched_backend *backend);
void group_set_terms(struct sched_backend *backend, struct sched_terms terms);
void group_set_failing(struct sched_backend *backend, bool failing);
/* 0 ends the back-off. */
void group_set_backoff(struct sched_backend *backend, uint64_t until);
void group_end_backoffs(struct sched_group *group, uint64_t now);

bool group_is_open(const struct sched_group *group, enum tier tier, bool may_spill);
/* How many could be taken now. */
uint64_t group_free_slots(const struct sched_group *group, bool may_spill);
/* The same, if no backend were paused. */
uint64_t group_slots_after_pauses(const struct sched_group *group, bool may_spill);
/* Takes a slot for this client, or returns NULL. */
struct sched_backend *group_take(struct sched_group *group, uint64_t client, bool may_spill,
                                 uint64_t now);
/* Counts slots that were taken or freed otherwise. Does nothing to NULL. */
void group_add_running(struct sched_backend *backend, int change);
