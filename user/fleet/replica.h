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
 *   order/TARGET         a fleet-wide setting, from `penstock set --fleet`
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

#include "fleet/own_share.h"

#define REPLICA_PEERS_MAX 1024
#define REPLICA_CLAIMS_MAX 1000000
#define REPLICA_SETTINGS_MAX 1024
#define REPLICA_TEXT_MAX 255 /* of a name, a token or a setting */

#define KEY_MEMBER "member/%s"
#define KEY_ALIVE "alive/%s"
#define KEY_CLAIM "claim/%s %s"
#define KEY_GROWN "grown"
#define KEY_HISTORY "history"
#define KEY_SETTING "order/%s"
#define ROLL_CALL "roll-call" /* no limit has a name without a slash */

/* A member, this one included. */
struct peer {
    char *name;
    char *token;      /* NULL without a member key */
    int64_t revision; /* of that key */
    int64_t called;   /* the revision of its roll-call key; or 0 */
    bool alive;
    bool reported_silent;
    bool reported_missing;
    uint32_t claims; /* its keys under claim/ */
    UT_hash_handle hh;
};

/* One member's record for one limit. */
struct claim {
    struct peer *peer;
    int64_t revision;
    uint64_t turn;  /* the revision since which it has wanted a share and had none; or 0 */
    uint32_t share; /* the member admits no more than this */
    uint32_t used;  /* above `share` only for connections that no share covered when it joined */
    uint32_t want;
    uint32_t limit;
    bool retired; /* it only waits for its connections to end */
    bool corrupt;
};

/* One MultiMax or TotalMultiMax. */
struct shared_limit {
    char *name;
    struct claim *claims;
    size_t claim_count;
    struct own_share own;
    bool up_to_date;  /* there was nothing to do, and nothing has changed since */
    uint64_t seen;    /* the number of the last sample that had it */
    uint8_t disputed; /* reviews in a row at which the members disagreed */
    UT_hash_handle hh;
};

struct fleet_setting {
    char *target;
    char *value;
    int64_t revision;
    UT_hash_handle hh;
};

struct replica {
    struct peer *self;
    struct peer *peers;
    struct shared_limit *limits;
    struct fleet_setting *settings;
    size_t claim_count;
    int64_t revision;
    int64_t grown; /* the revision of that key */
    char *history; /* NULL without that key */
    int64_t history_revision;
    uint32_t called;      /* members that have yet to answer a roll call */
    bool all_dirty;       /* a change bears on every limit */
    bool members_changed; /* since the reader last cleared it */
};

static inline uint32_t claim_occupies(const struct claim *claim)
{
    return MAX(claim->share, claim->used);
}

void replica_init(struct replica *replica, const char *self);
void replica_free(struct replica *replica);
/* Forgets what etcd had, before it is read anew. */
void replica_clear(struct replica *replica);
/* Frees the peers and limits that nothing refers to. */
void replica_prune(struct replica *replica);
/* `value` is NULL for a deletion. Returns 0, or -E2BIG when the copy is no longer complete. */
int replica_apply(struct replica *replica, const char *key, const char *value, int64_t revision);

/* Finds or makes it. */
struct shared_limit *replica_limit(struct replica *replica, const char *name);
/* These three return NULL if there is none. */
struct peer *replica_find_peer(const struct replica *replica, const char *name);
struct fleet_setting *replica_find_setting(const struct replica *replica, const char *target);
struct claim *claim_of(const struct shared_limit *limit, const struct peer *peer);

/* The caller frees it. */
char *claim_text(const struct claim *claim);
