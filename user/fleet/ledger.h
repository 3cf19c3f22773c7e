/*
 * A member's copy of the fleet's keys in etcd, as they were at one revision:
 *
 *   member/MEMBER        the token of the daemon that has the name; it outlasts that daemon
 *   alive/MEMBER         lasts as long as that daemon's lease. Without it the member is *silent*
 *   claim/MEMBER LIMIT   "share=N used=N want=N limit=N turn=N retired=0|1", by that member
 *   claim/MEMBER roll-call  etcd has lost data, and that member has yet to say what it holds
 *   grown                rewritten whenever a claim takes capacity
 *   history              an id, which is replaced when etcd has lost data. Members that trust etcd
 *                        rewrite it when they grow, and to tell a new member that it may too
 *   order/TARGET         the value from `penstock set --fleet`
 *
 * Other keys are ignored. A claim that cannot be read stops all changes to that limit's shares.
 *
 * The roll call has the form of a claim for the sake of older daemons. They withdraw it as they
 * would any claim on a limit that they lack, and their `forget` deletes it.
 */
#pragma once

#include <stddef.h>
#include <sys/param.h>
#include <uthash.h>

#include <penstock/limit.h>

#include "fleet/holding.h"

#define LEDGER_PEERS_MAX 1024
#define LEDGER_CLAIMS_MAX 1000000
#define LEDGER_ORDERS_MAX 1024
#define LEDGER_TEXT_MAX 255 /* of a name, a token or an order */

#define KEY_MEMBER "member/%s"
#define KEY_ALIVE "alive/%s"
#define KEY_CLAIM "claim/%s %s"
#define KEY_GROWN "grown"
#define KEY_HISTORY "history"
#define KEY_ORDER "order/%s"
#define ROLL_CALL "roll-call" /* no limit has a name without a slash */

struct peer {
    char *name;
    char *token;      /* NULL without a member key */
    int64_t revision; /* of that key */
    int64_t called;   /* the revision of its roll-call key; or 0 */
    bool alive;
    bool reported_silent;
    bool reported_missing;
    uint32_t claims; /* with that key */
    UT_hash_handle hh;
};

struct claim {
    struct peer *peer;
    int64_t revision;
    uint64_t turn;  /* the revision since which it has wanted a share and had none; or 0 */
    uint32_t share; /* it admits no more than this */
    uint32_t used;  /* above `share` only for connections that no share covered when it joined */
    uint32_t want;
    uint32_t limit;
    bool retired; /* it only waits for its connections to end */
    bool corrupt;
};

/* One MultiMax or TotalMultiMax. */
struct account {
    char *name;
    struct claim *claims;
    size_t claim_count;
    struct holding own;
    bool settled;     /* nothing has changed since there was last nothing to do */
    uint64_t seen;    /* the last look at the scheduler that found it */
    uint8_t disputed; /* for so many reviews in a row */
    UT_hash_handle hh;
};

struct fleet_order {
    char *target;
    char *value;
    int64_t revision;
    UT_hash_handle hh;
};

struct ledger {
    struct peer *self;
    struct peer *peers;
    struct account *accounts;
    struct fleet_order *orders;
    size_t claim_count;
    int64_t revision;
    int64_t grown; /* the revision of that key */
    char *history; /* NULL without that key */
    int64_t history_revision;
    uint32_t called;      /* members that have yet to answer a roll call */
    bool upset;           /* by a change that bears on every account */
    bool members_changed; /* since the reader last cleared it */
};

static inline uint32_t claim_occupies(const struct claim *claim)
{
    return MAX(claim->share, claim->used);
}

void ledger_init(struct ledger *ledger, const char *self);
void ledger_free(struct ledger *ledger);
/* Forgets what etcd had, before it is read anew. */
void ledger_clear(struct ledger *ledger);
/* Frees the peers and accounts that nothing refers to. */
void ledger_prune(struct ledger *ledger);
/* `value` is NULL for a deletion. Returns 0, or -E2BIG when the copy is no longer complete. */
int ledger_apply(struct ledger *ledger, const char *key, const char *value, int64_t revision);

/* Makes it if need be. */
struct account *ledger_account(struct ledger *ledger, const char *name);
/* These three return NULL if there is none. */
struct peer *ledger_find_peer(const struct ledger *ledger, const char *name);
struct fleet_order *ledger_find_order(const struct ledger *ledger, const char *target);
struct claim *account_claim(const struct account *account, const struct peer *peer);

/* The caller frees it. */
char *claim_text(const struct claim *claim);
