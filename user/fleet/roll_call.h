/* Detecting that etcd has lost data, and making it true again. member.h has the protocol. */
#pragma once

#include "fleet/etcd.h"

struct member;

/* What a member remembers of etcd: enough to detect a loss, and whom to call after one. */
struct history {
    char *id;         /* the value of the key `history`; NULL if nothing is remembered */
    int64_t revision; /* of that key */
    int64_t grown;    /* the revision of the key `grown` */
    char **members;
    size_t member_count;
};

void history_free(struct history *history);
/* Whether the replica lacks changes that etcd once had. */
bool history_is_lost(const struct history *history, const struct replica *replica);
/* Leaves out a name that it has, and any past REPLICA_PEERS_MAX. */
void history_add_member(struct history *history, const char *name);

/* Adds to a join. It starts a roll call if etcd has lost data. */
void roll_call_join(struct member *member, struct transaction *transaction);
/* For a member that is current: decides whether it trusts etcd, and updates its history. */
void roll_call_review(struct member *member, uint64_t now);

/* Adds the roll-call keys that are still to be written. Returns whether there were any. */
bool roll_call_others(struct member *member, struct transaction *transaction);
/* Adds the member's answer, if one is due. The transaction must leave all its claims true. */
void roll_call_answer(const struct member *member, struct transaction *transaction);
/* Rewrites the key `history`, if the transaction takes capacity or a new member waits for that. */
void roll_call_confirm_history(struct member *member, struct transaction *transaction);
