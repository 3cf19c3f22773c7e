/*
 * One gateway's side of the protocol, without I/O: etcd's keys, the scheduler's usage and a clock
 * go in, caps and transactions come out. At every tick the caller
 *
 *   1. gives the scheduler each limit's cap, and observes its usage under that cap,
 *   2. calls member_plan(), and repeats step 1 if a cap has changed,
 *   3. calls member_propose(), sends the transaction if there is one, and reports its verdict.
 *
 * Each transaction requires the member's key to be as its own join left it. So a write that was
 * given up for lost, or is a predecessor's, cannot take effect after the next join.
 *
 * etcd may have lost data before any join, and a member that has just started cannot tell. So after
 * a join it takes nothing more until it *trusts* etcd: after MEMBER_TRUST_MS, or sooner if a member
 * that does has rewritten the key `history`. One that finds a loss starts a roll call, with a key
 * for each member that it knows of. Each deletes its own once its claims are true again, and no
 * share grows while one is left.
 */
#pragma once

#include "fleet/roll_call.h"

#define MEMBER_TICK_MS 50
#define MEMBER_LEASE_MS 5000
#define MEMBER_TRUST_MS 3000

enum membership {
    MEMBERSHIP_OFFLINE,
    MEMBERSHIP_JOINING,
    MEMBERSHIP_CONTESTED, /* another daemon has the name */
    MEMBERSHIP_JOINED,
};

struct member {
    struct replica replica;
    char *token; /* the same for a daemon and those that follow it on its host */
    enum membership membership;
    int64_t joined;  /* the revision of its member key */
    int64_t written; /* nothing is decided until the replica has caught up with this */
    uint64_t contested_since;
    bool has_duplicate;  /* another daemon has kept the name for longer than a dead one's lease */
    bool was_cut_off;    /* etcd has been tried in vain */
    bool cache_is_stale; /* the shares or the history have changed since the caller cleared it */

    struct history history;
    bool trusts;
    uint64_t trust_at;
    size_t to_call; /* history.members below this index still need a roll-call key */
    size_t calling; /* how many of those the transaction under way writes */

    struct {
        struct shared_limit *limit;
        uint32_t share;
    } writes[TRANSACTION_SIZE];
    size_t write_count;
    bool awaits_verdict;
    bool grows;       /* the transaction under way takes capacity */
    size_t resume_at; /* the first limit that the last transaction had no room for; or 0 */

    uint64_t samples;
    uint64_t busy_until;     /* rate-limits the urgent writes */
    uint64_t rebalance_at;   /* and the others */
    int64_t rebalance_round; /* claims written since this revision wait for the next round */
    uint64_t grow_at;
    unsigned conflicts; /* in a row */
    unsigned seed;
};

void member_init(struct member *member, const char *name, const char *token, unsigned seed);
void member_free(struct member *member);

/* The replica is complete and follows etcd, and there is a lease. */
void member_go_online(struct member *member);
void member_go_offline(struct member *member);

/* To sample the scheduler, call the first for each limit that it has, and then the second. */
void member_observe(struct member *member, struct shared_limit *limit, const struct usage *usage,
                    uint64_t now);
void member_end_sample(struct member *member, uint64_t now);
static inline bool member_has_observed(const struct member *member,
                                       const struct shared_limit *limit)
{
    return limit->seen == member->samples;
}

/* Whether it has joined, and knows the effect of all that it has sent. */
bool member_is_current(const struct member *member);
/* Whether it has joined, but etcd no longer says so. It must then go offline and start over. */
bool member_is_evicted(const struct member *member);

/* Returns whether a cap has changed. */
bool member_plan(struct member *member, uint64_t now);
/* Returns whether it has filled the transaction, which is empty. */
bool member_propose(struct member *member, uint64_t now, struct transaction *transaction);
/* `revision` is etcd's at that verdict. */
void member_conclude(struct member *member, enum verdict verdict, int64_t revision, uint64_t now);
/* Frees what is no longer needed, if nothing under way refers to it. */
void member_prune(struct member *member);

/* For a member that admits no more. It must have no slot taken. */
void member_leave(const struct member *member, struct transaction *transaction);
bool member_has_running(const struct member *member);
/* Removes a member, unless it has come alive. */
void member_forget(const struct peer *peer, struct transaction *transaction);
