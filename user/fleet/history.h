/*
 * What a member remembers of etcd's contents. From this it can tell that etcd has lost its data or
 * was restored from a snapshot, and which members may then hold slots that etcd does not show.
 */
#pragma once

#include "fleet/replica.h"

struct history {
    char *id;         /* the value of the key `history`; NULL if nothing is remembered */
    int64_t revision; /* of that key */
    int64_t grown;    /* the revision of the key `grown` */
    char **members;
    size_t member_count;
};

void history_free(struct history *history);
/* Remembers the replica in place of what it had. Returns whether that differs. */
bool history_follow(struct history *history, struct replica *replica);
/* Whether the replica lacks changes that etcd once had. */
bool history_is_lost(const struct history *history, const struct replica *replica);
/* These two leave out the names that it has, and any past REPLICA_PEERS_MAX. */
void history_add_member(struct history *history, const char *name);
void history_add_members(struct history *history, const struct replica *replica);
