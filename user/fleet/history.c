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
    if (history->member_count < LEDGER_PEERS_MAX)
        APPEND(history->members, history->member_count) = must_format("%s", name);
}

void history_add_members(struct history *history, const struct ledger *ledger)
{
    for (const struct peer *peer = ledger->peers; peer; peer = peer->hh.next)
        if (peer->token || peer->called)
            history_add_member(history, peer->name);
}

static bool has_same_id(const struct history *history, const struct ledger *ledger)
{
    return history->id && ledger->history && strcmp(history->id, ledger->history) == 0;
}

bool history_follow(struct history *history, struct ledger *ledger)
{
    bool changed = ledger->members_changed || history->grown != ledger->grown ||
                   history->revision != ledger->history_revision;

    if (ledger->history && !has_same_id(history, ledger)) {
        free(history->id);
        history->id = must_format("%s", ledger->history);
        changed = true;
    }
    if (ledger->members_changed) {
        drop_members(history);
        history_add_members(history, ledger);
    }
    ledger->members_changed = false;
    history->revision = ledger->history_revision;
    history->grown = ledger->grown;
    return changed;
}

/*
 * etcd's own revision would not do: it soon catches up, and a restore can be told to raise it. The
 * key `history` changes only with its id, or by a member that has waited for others to object.
 */
bool history_is_lost(const struct history *history, const struct ledger *ledger)
{
    return history->id &&
           (!has_same_id(history, ledger) || ledger->history_revision < history->revision ||
            ledger->grown < history->grown);
}
