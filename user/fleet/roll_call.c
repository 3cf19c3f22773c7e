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

    transaction_require(transaction, must_format(KEY_HISTORY), member->ledger.history_revision);
    transaction_add(transaction,
                    (struct operation){.key = must_format(KEY_HISTORY), .value = value});
}

void roll_call_join(struct member *member, struct transaction *transaction)
{
    const struct ledger *ledger = &member->ledger;
    struct history *history = &member->history;
    bool lost = history_is_lost(history, ledger);

    /* The new id shows the loss to those who come later, whatever the revisions are by then. */
    if (!ledger->history || (lost && strcmp(ledger->history, history->id) == 0))
        put_history(member, NULL, transaction);
    if (!lost)
        return;
    history_add_members(history, ledger);
    member->to_call = history->member_count;
    call(ledger->self->name, transaction);
}

void roll_call_review(struct member *member, uint64_t now)
{
    struct ledger *ledger = &member->ledger;

    member->trusts |=
        now >= member->trust_at || (!ledger->called && ledger->history_revision > member->joined);
    /* Until then, a successor must find the loss too. */
    if (!member->to_call)
        member->memo_is_stale |= history_follow(&member->history, ledger);
}

bool roll_call_others(struct member *member, struct transaction *transaction)
{
    for (member->calling = 0; member->calling < member->to_call &&
                              transaction->operation_count < CALLS_PER_TRANSACTION;) {
        const char *name = member->history.members[member->to_call - ++member->calling];
        const struct peer *peer = ledger_find_peer(&member->ledger, name);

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
    const struct peer *self = member->ledger.self;

    if (self->called && member->trusts)
        transaction_add(transaction,
                        (struct operation){.key = must_format(KEY_CLAIM, self->name, ROLL_CALL)});
}

static bool has_new_member(const struct ledger *ledger)
{
    for (const struct peer *peer = ledger->peers; peer; peer = peer->hh.next)
        if (peer != ledger->self && peer->alive && peer->revision > ledger->history_revision)
            return true;
    return false;
}

void roll_call_vouch(struct member *member, struct transaction *transaction)
{
    const struct ledger *ledger = &member->ledger;

    if (member->trusts && !ledger->called && (member->guarded || has_new_member(ledger)))
        put_history(member, ledger->history ?: member->history.id, transaction);
}
