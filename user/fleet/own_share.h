/*
 * This gateway's own part of one limit, and the rules by which it changes. Always:
 *
 *     the scheduler's cap  <=  held  <=  the share in etcd, now and after any write under way
 *
 * So `held` falls when a smaller share is sent, and rises only when a larger one is confirmed. A
 * smaller share is sent only once the scheduler has been seen to keep within it.
 *
 * A loss of etcd's data breaks the second relation, but the members' `held` still add up to no more
 * than the limit. So during a roll call none rises, and each is written back as the share.
 */
#pragma once

#include <stdint.h>

struct shared_limit;
struct claim;
struct replica;

/* One sample of the scheduler. */
struct usage {
    uint32_t limit;   /* by this gateway's configuration; UNLIMITED leaves it to the others */
    uint32_t ceiling; /* the most that it could use now */
    uint32_t running; /* slots taken */
    uint32_t demand;  /* connections that run, or would with more slots */
    uint32_t refused; /* since the last sample, for want of a slot */
    uint32_t checks;  /* health checks that have a slot or wait for one */
    bool used;        /* a connection has had a slot since the last sample */
    bool retired;     /* it will never take another */
};

/* Demand is remembered for one to two of these windows. */
struct demand_window {
    uint32_t peak;
    uint32_t refused;
};

struct own_share {
    struct usage usage;
    bool present; /* the scheduler has this limit */
    char *target; /* as `penstock set` names it; NULL until it has been present */

    uint32_t held;    /* the share that it is sure to have */
    uint32_t room;    /* what the other members left of the limit, when last known */
    uint32_t cap;     /* what the scheduler is to keep within */
    uint32_t applied; /* the cap that it had when `usage` was taken */
    uint32_t want;

    uint32_t lowest; /* of the members' limits, and the one in force */
    uint32_t highest;
    uint32_t stranded; /* with silent members */
    bool was_limited;  /* when every member's limit was last known */

    struct demand_window windows[2];
    uint64_t window_end;
    uint64_t owed_until;     /* it wants a slot until then, having refused a client with no share */
    uint64_t turn_began;     /* when `held` rose from 0 */
    uint64_t starving_since; /* another member has had nothing since then; or 0 */
    bool turn_used;
};

enum urgency {
    URGENCY_NONE,
    URGENCY_LOW, /* nobody waits for it */
    URGENCY_HIGH,
};

struct circumstances {
    uint64_t now;
    bool trusts; /* etcd has not lost data, or those who know have had time to say so */
    bool may_grow;
    bool may_rebalance; /* changes of low urgency are due */
};

struct decision {
    enum urgency urgency;
    uint32_t held;  /* once the claim is confirmed */
    bool withdraws; /* the claim is to be deleted */
    bool grows;     /* it takes capacity, so nobody else may have done so meanwhile */
    bool recurs;    /* it may change with time alone, so it must be made again */
};

/* `usage` is NULL for a limit that the scheduler no longer has. Returns whether it has changed. */
bool own_share_observe(struct own_share *own, const struct usage *usage, uint64_t now);
/* Sets the cap, and makes the claim that etcd should have. The replica must be up to date. */
struct decision own_share_decide(const struct replica *replica, struct shared_limit *limit,
                                 struct circumstances circumstances, struct claim *next);
/* What it may use while nothing can be agreed. */
uint32_t own_share_safe(const struct own_share *own);

void own_share_note_sent(struct own_share *own, uint32_t share);
void own_share_note_confirmed(struct own_share *own, uint32_t share, uint64_t now);
