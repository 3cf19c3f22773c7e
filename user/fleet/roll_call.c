#include "fleet/roll_call.h"

#include <stdlib.h>
#include <string.h>

#include "config/array.h"
#include "fleet/member.h"

#define CALLS_PER_TRANSACTION (TRANSACTION_SIZE - 8)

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

static void history_add_members(struct history *history, const struct replica *replica)
{
    for (const struct peer *peer = replica->peers; peer; peer = peer->hh.next)
        if (peer->token || peer->called)
            history_add_member(history, peer->name);
}

static bool has_same_id(const struct history *history, const struct replica *replica)
{
    return history->id && replica->history && strcmp(history->id, replica->history) == 0;
}

/* Remembers the replica in place of what it had. Returns whether that differs. */
static bool history_follow(struct history *history, struct replica *replica)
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

static void call(const char *name, struct transaction *transaction)
{
    const struct claim nothing = {.limit = UNLIMITED, .retired = true};

    transaction_add(transaction, must_format(KEY_CLAIM, name, ROLL_CALL), claim_text(&nothing));
}

/* NULL makes a new id. */
static void put_history(struct member *member, const char *id, struct transaction *transaction)
{
    char *value =
        id ? must_format("%s", id) : must_format("%s-%x", member->token, rand_r(&member->seed));

    transaction_require(transaction, must_format(KEY_HISTORY), member->replica.history_revision);
    transaction_add(transaction, must_format(KEY_HISTORY), value);
}

void roll_call_join(struct member *member, struct transaction *transaction)
{
    const struct replica *replica = &member->replica;
    struct history *history = &member->history;
    bool lost = history_is_lost(history, replica);

    /* The new id shows the loss to those who come later, whatever the revisions are by then. */
    if (!replica->history || (lost && strcmp(replica->history, history->id) == 0))
        put_history(member, NULL, transaction);
    if (!lost)
        return;
    history_add_members(history, replica);
    member->to_call = history->member_count;
    call(replica->self->name, transaction);
}

void roll_call_review(struct member *member, uint64_t now)
{
    struct replica *replica = &member->replica;

    member->trusts |=
        now >= member->trust_at || (!replica->called && replica->history_revision > member->joined);
    /* The old history is kept until all are called, so that a successor would find the loss too. */
    if (!member->to_call)
        member->cache_is_stale |= history_follow(&member->history, replica);
}

bool roll_call_others(struct member *member, struct transaction *transaction)
{
    for (member->calling = 0; member->calling < member->to_call &&
                              transaction->operation_count < CALLS_PER_TRANSACTION;) {
        const char *name = member->history.members[member->to_call - ++member->calling];
        const struct peer *peer = replica_find_peer(&member->replica, name);

        if (!peer || !peer->called)
            call(name, transaction);
    }
    if (!transaction->operation_count)
        member->to_call = member->calling = 0;
    return transaction->operation_count;
}

/* Not before it trusts etcd: a member that knows of more members may be about to call those. */
void roll_call_answer(const struct member *member, struct transaction *transaction)
{
    const struct peer *self = member->replica.self;

    if (self->called && member->trusts)
        transaction_add(transaction, must_format(KEY_CLAIM, self->name, ROLL_CALL), NULL);
}

static bool has_new_member(const struct replica *replica)
{
    for (const struct peer *peer = replica->peers; peer; peer = peer->hh.next)
        if (peer != replica->self && peer->alive && peer->revision > replica->history_revision)
            return true;
    return false;
}

void roll_call_confirm_history(struct member *member, struct transaction *transaction)
{
    const struct replica *replica = &member->replica;

    if (member->trusts && !replica->called && (member->grows || has_new_member(replica)))
        put_history(member, replica->history ?: member->history.id, transaction);
}
