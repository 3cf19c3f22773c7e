#include "fleet/history.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/array.h"

static void drop_members(struct history *history)
{
    while (history->member_count)
        free(history->members[--history->member_count]);
    free(history->members);
    history->members = NULL;
}

void history_free(struct history *history)
{
    drop_members(history);
    free(history->id);
}

void history_add_member(struct history *history, const char *name)
{
    for (size_t i = 0; i < history->member_count; i++)
        if (strcmp(history->members[i], name) == 0)
            return;
    if (history->member_count < REPLICA_PEERS_MAX)
        APPEND(history->members, history->member_count) = must_format("%s", name);
}

void history_add_members(struct history *history, const struct replica *replica)
{
    for (const struct peer *peer = replica->peers; peer; peer = peer->hh.next)
        if (peer->token || peer->called)
            history_add_member(history, peer->name);
}

static bool has_same_id(const struct history *history, const struct replica *replica)
{
    return history->id && replica->history && strcmp(history->id, replica->history) == 0;
}

bool history_follow(struct history *history, struct replica *replica)
{
    bool changed = replica->members_changed || history->grown != replica->grown ||
                   history->revision != replica->history_revision;

    if (replica->history && !has_same_id(history, replica)) {
        free(history->id);
        history->id = must_format("%s", replica->history);
        changed = true;
    }
    if (replica->members_changed) {
        drop_members(history);
        history_add_members(history, replica);
    }
    replica->members_changed = false;
    history->revision = replica->history_revision;
    history->grown = replica->grown;
    return changed;
}

/*
 * etcd's own revision would not do: it soon catches up, and a restore can be told to raise it. The
 * key `history` changes only with its id, or by a member that has waited for others to object.
 */
bool history_is_lost(const struct history *history, const struct replica *replica)
{
    return history->id &&
           (!has_same_id(history, replica) || replica->history_revision < history->revision ||
            replica->grown < history->grown);
}
