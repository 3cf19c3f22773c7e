/*
 * One gateway's side of the protocol, without I/O: etcd's keys, the scheduler's usage and a clock
 * go in, caps and transactions come out. At every tick the caller
 *
 *   1. gives the scheduler each account's cap, and observes its usage under that cap,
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

#include "fleet/history.h"
#include "fleet/ledger.h"
#include "fleet/transaction.h"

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
    struct ledger ledger;
    char *token; /* the same for a daemon and those that follow it on its host */
    enum membership membership;
    int64_t joined;  /* the revision of its member key */
    int64_t written; /* nothing is decided until the ledger has caught up with this */
    uint64_t contested_since;
    bool has_twin;    /* the other daemon has outlived any lease that a dead one could have left */
    bool was_cut_off; /* etcd has been tried in vain */
    bool memo_is_stale; /* the shares or the history have changed since the caller cleared it */

    struct history history;
    bool trusts;
    uint64_t trust_at;
    size_t to_call; /* the first so many of the history's members are yet to be called */
    size_t calling; /* the last so many of those, by the transaction under way */

    struct {
        struct account *account;
        uint32_t share;
    } writes[TRANSACTION_SIZE];
    size_t write_count;
    bool awaits_verdict;
    bool guarded;
    size_t resume_at; /* the first account that the last transaction had no room for; or 0 */

    uint64_t looks;
    uint64_t busy_until; /* paces the pressing writes */
    uint64_t tidy_at;    /* and the calm ones */
    int64_t tidy_round;  /* claims written since this revision wait for the next round */
    uint64_t grow_at;
    unsigned conflicts; /* in a row */
    unsigned seed;
};

void member_init(struct member *member, const char *name, const char *token, unsigned seed);
void member_free(struct member *member);

/* The ledger is complete and follows etcd, and there is a lease. */
void member_go_online(struct member *member);
void member_go_offline(struct member *member);

/* A look at the scheduler is one call for each limit that it has, and then the second. */
void member_observe(struct member *member, struct account *account, const struct usage *usage,
                    uint64_t now);
void member_end_look(struct member *member, uint64_t now);
static inline bool member_has_observed(const struct member *member, const struct account *account)
{
    return account->seen == member->looks;
}

/* Whether it has joined, and knows the effect of all that it has sent. */
bool member_is_current(const struct member *member);
/* Whether it has joined, but etcd no longer says so. It must then go offline and start over. */
bool member_is_ousted(const struct member *member);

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
