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

struct account;
struct claim;
struct ledger;

/* One look at the scheduler. */
struct usage {
    uint32_t limit;   /* by this gateway's configuration; UNLIMITED leaves it to the others */
    uint32_t ceiling; /* the most that it could use now */
    uint32_t running; /* slots taken */
    uint32_t demand;  /* connections that run, or would with more slots */
    uint32_t refused; /* since the last look, for want of a slot */
    uint32_t checks;  /* health checks that have a slot or wait for one */
    bool used;        /* a connection has had a slot since the last look */
    bool retired;     /* it will never take another */
};

/* Demand is remembered for one to two of these windows. */
struct demand_window {
    uint32_t peak;
    uint32_t refused;
};

struct holding {
    struct usage usage;
    bool present; /* the scheduler has this limit */
    char *target; /* as `penstock set` names it; NULL until it has been present */

    uint32_t held;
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
    uint64_t owed_until;     /* it refused a client while it had no share */
    uint64_t turn_began;     /* when `held` rose from 0 */
    uint64_t starving_since; /* another member has had nothing since then; or 0 */
    bool turn_used;
};

enum urgency {
    URGENCY_NONE,
    URGENCY_CALM, /* nobody waits for it */
    URGENCY_PRESSING,
};

struct circumstances {
    uint64_t now;
    bool trusts; /* etcd has not lost data, or those who know have had time to say so */
    bool may_grow;
    bool may_tidy; /* calm changes are due */
};

struct decision {
    enum urgency urgency;
    uint32_t held;  /* once the claim is confirmed */
    bool withdraws; /* the claim is to be deleted */
    bool guarded;   /* it takes capacity, so nobody else may have done so meanwhile */
    bool recurs;    /* time alone may change it */
};

/* `usage` is NULL for a limit that the scheduler no longer has. Returns whether it is news. */
bool holding_observe(struct holding *own, const struct usage *usage, uint64_t now);
/* Sets the cap, and makes the claim that etcd should have. The ledger must be up to date. */
struct decision holding_decide(const struct ledger *ledger, struct account *account,
                               struct circumstances circumstances, struct claim *next);
/* What it may use while nothing can be agreed. */
uint32_t holding_safe_share(const struct holding *own);

void holding_note_sent(struct holding *own, uint32_t share);
void holding_note_confirmed(struct holding *own, uint32_t share, uint64_t now);
