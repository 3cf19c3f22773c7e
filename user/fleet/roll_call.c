#include "fleet/roll_call.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define CALLS_PER_TRANSACTION (TRANSACTION_SIZE - 8)

static void call(const char *name, struct transaction *transaction)
{
    const struct claim nothing = {.limit = UNLIMITED, .retired = true};

    transaction_add(transaction, (struct operation){.key = must_format(KEY_CLAIM, name, ROLL_CALL),
                                                    .value = claim_text(&nothing)});
}

/* NULL makes a new id. */
static void put_history(struct member *member, const char *id, struct transaction *transaction)
{
    char *value =
        id ? must_format("%s", id) : must_format("%s-%x", member->token, rand_r(&member->seed));

    transaction_require(transaction, must_format(KEY_HISTORY), member->replica.history_revision);
    transaction_add(transaction,
                    (struct operation){.key = must_format(KEY_HISTORY), .value = value});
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
        transaction_add(transaction,
                        (struct operation){.key = must_format(KEY_CLAIM, self->name, ROLL_CALL)});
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
