#include "fleet/member.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "fleet/roll_call.h"

#define CLAIMS_PER_TRANSACTION (TRANSACTION_SIZE - 8)
#define CALM_CLAIMS_PER_TRANSACTION (CLAIMS_PER_TRANSACTION / 2)
#define TWIN_MS (3 * MEMBER_LEASE_MS)

/* Every write reaches every member, so these grow with the fleet. */
#define PACE_MS_PER_PEER 5
#define PACE_BURST 4
#define TIDY_MS_PER_PEER 100
#define TIDY_MS_LEAST 500
#define BACKOFF_MS_PER_PEER 6
#define BACKOFF_DOUBLINGS_MAX 8

void member_init(struct member *member, const char *name, const char *token, unsigned seed)
{
    *member = (struct member){.token = must_format("%s", token), .seed = seed, .looks = 1};
    ledger_init(&member->ledger, name);
}

void member_free(struct member *member)
{
    ledger_free(&member->ledger);
    history_free(&member->history);
    free(member->token);
}

void member_go_online(struct member *member)
{
    member->membership = MEMBERSHIP_JOINING;
    member->written = member->tidy_round = 0;
    member->contested_since = 0;
    member->trusts = false;
}

void member_go_offline(struct member *member)
{
    member->membership = MEMBERSHIP_OFFLINE;
    member->awaits_verdict = false;
    member->write_count = member->resume_at = 0;
    member->was_cut_off = true;
}

void member_observe(struct member *member, struct account *account, const struct usage *usage,
                    uint64_t now)
{
    account->seen = member->looks;
    if (holding_observe(&account->own, usage, now))
        account->settled = false;
}

void member_end_look(struct member *member, uint64_t now)
{
    for (struct account *account = member->ledger.accounts; account; account = account->hh.next)
        if (!member_has_observed(member, account))
            member_observe(member, account, NULL, now);
    member->looks++;
}

static bool has_caught_up(const struct member *member)
{
    return !member->awaits_verdict && member->ledger.revision >= member->written;
}

bool member_is_ousted(const struct member *member)
{
    const struct peer *self = member->ledger.self;

    return member->membership == MEMBERSHIP_JOINED && has_caught_up(member) &&
           (self->revision != member->joined || !self->alive);
}

bool member_is_current(const struct member *member)
{
    return member->membership == MEMBERSHIP_JOINED && has_caught_up(member) &&
           !member_is_ousted(member);
}

void member_prune(struct member *member)
{
    if (!member->awaits_verdict)
        ledger_prune(&member->ledger);
}

static uint64_t peer_count(const struct member *member)
{
    return HASH_COUNT(member->ledger.peers);
}

static bool has_own_token(const struct member *member)
{
    const char *token = member->ledger.self->token;

    return token && strcmp(token, member->token) == 0;
}

/*
 * A silent daemon of the same name is taken for this host before a reboot, unless it is a twin. So
 * is one that a snapshot has brought back to life.
 */
static void review_name(struct member *member, bool lost, uint64_t now)
{
    const struct peer *self = member->ledger.self;
    bool foreign = self->token && !has_own_token(member) && !lost;

    if (!foreign || !self->alive)
        member->contested_since = 0;
    else if (!member->contested_since)
        member->contested_since = now;
    member->has_twin =
        foreign &&
        (member->has_twin || (member->contested_since && now >= member->contested_since + TWIN_MS));
    member->membership =
        foreign && (self->alive || member->has_twin) ? MEMBERSHIP_CONTESTED : MEMBERSHIP_JOINING;
}

static void plan_alone(const struct member *member, struct account *account, bool lost)
{
    struct holding *own = &account->own;
    bool unbounded = own->present && own->usage.limit == UNLIMITED && !own->was_limited;

    /* The claims that left it so little room may be among what was lost. */
    if (lost)
        own->held = holding_safe_share(own);
    /* It was forgotten, or its name is another's. */
    else if (member->membership != MEMBERSHIP_OFFLINE && !has_own_token(member) && !unbounded)
        own->held = 0;
    if (member->membership == MEMBERSHIP_OFFLINE && member->was_cut_off && unbounded &&
        !account->claim_count)
        own->held = UNLIMITED;
    own->cap = holding_safe_share(own);
}

static struct circumstances circumstances_at(const struct member *member, uint64_t now)
{
    return (struct circumstances){.now = now,
                                  .trusts = member->trusts,
                                  .may_grow = member->trusts && now >= member->grow_at,
                                  .may_tidy = now >= member->tidy_at};
}

bool member_plan(struct member *member, uint64_t now)
{
    struct ledger *ledger = &member->ledger;
    bool joined = member->membership == MEMBERSHIP_JOINED;
    bool joining = !joined && member->membership != MEMBERSHIP_OFFLINE;
    bool lost = joining && history_is_lost(&member->history, ledger);
    bool changed = false;
    struct claim next;

    if (joined ? !member_is_current(member) : member->awaits_verdict)
        return false;
    if (joining)
        review_name(member, lost, now);
    if (joined)
        roll_call_review(member, now);
    for (struct account *account = ledger->accounts; account; account = account->hh.next) {
        struct holding *own = &account->own;
        uint32_t safe = holding_safe_share(own);

        account->settled &= joined && !ledger->upset;
        if (!joined)
            plan_alone(member, account, lost);
        else if (!account->settled)
            holding_decide(ledger, account, circumstances_at(member, now), &next);
        changed |= own->present && own->cap != own->applied;
        member->memo_is_stale |= holding_safe_share(own) != safe;
    }
    ledger->upset = false;
    return changed;
}

static char *own_key(const struct member *member)
{
    return must_format(KEY_MEMBER, member->ledger.self->name);
}

static void put_own_key(const struct member *member, struct transaction *transaction)
{
    transaction_add(transaction, (struct operation){.key = own_key(member),
                                                    .value = must_format("%s", member->token)});
}

static void propose_joining(struct member *member, struct transaction *transaction)
{
    const struct peer *self = member->ledger.self;

    roll_call_join(member, transaction);
    transaction_require(transaction, own_key(member), self->revision);
    put_own_key(member, transaction);
    transaction_add(transaction, (struct operation){.key = must_format(KEY_ALIVE, self->name),
                                                    .value = must_format("yes"),
                                                    .leased = true});
}

static char *claim_key(const struct member *member, const struct account *account)
{
    return must_format(KEY_CLAIM, member->ledger.self->name, account->name);
}

static void write_claim(struct member *member, struct account *account, const struct claim *claim,
                        struct decision decision, struct transaction *transaction)
{
    transaction_require(transaction, claim_key(member, account), claim->revision);
    transaction_add(transaction,
                    (struct operation){.key = claim_key(member, account),
                                       .value = decision.withdraws ? NULL : claim_text(claim)});
    member->memo_is_stale |= decision.held < account->own.held;
    holding_note_sent(&account->own, decision.held);
    member->writes[member->write_count].account = account;
    member->writes[member->write_count++].share = decision.held;
}

/* What one transaction has come to so far. */
struct proposal {
    struct transaction *transaction;
    struct circumstances circumstances;
    size_t calm;
    bool calm_deferred;
    bool warns; /* of something that a member about to grow must see first */
};

static bool has_turn(const struct member *member, struct proposal *proposal,
                     const struct claim *claim)
{
    if (!proposal->circumstances.may_tidy || proposal->calm == CALM_CLAIMS_PER_TRANSACTION)
        return false;
    proposal->calm_deferred |= claim->revision > member->tidy_round;
    proposal->calm += claim->revision <= member->tidy_round;
    return claim->revision <= member->tidy_round;
}

static void propose_claim(struct member *member, struct account *account, struct proposal *proposal)
{
    const struct claim *booked = account_claim(account, member->ledger.self);
    struct claim next;
    struct decision decision =
        holding_decide(&member->ledger, account, proposal->circumstances, &next);

    account->settled = !decision.urgency && !decision.recurs;
    if (!decision.urgency ||
        (decision.urgency == URGENCY_CALM && !has_turn(member, proposal, &next)))
        return;
    member->guarded |= decision.guarded;
    proposal->warns |= !decision.withdraws && (!booked || next.limit < booked->limit ||
                                               claim_occupies(&next) > claim_occupies(booked));
    write_claim(member, account, &next, decision, proposal->transaction);
}

static void propose_claims(struct member *member, struct proposal *proposal)
{
    struct account *account = member->ledger.accounts;
    size_t index = 0;

    for (; account && member->write_count < CLAIMS_PER_TRANSACTION; account = account->hh.next)
        if (index++ >= member->resume_at && !account->settled)
            propose_claim(member, account, proposal);
    member->resume_at = account ? index : 0;
}

static bool propose_changes(struct member *member, uint64_t now, struct transaction *transaction)
{
    struct proposal proposal = {.transaction = transaction,
                                .circumstances = circumstances_at(member, now)};
    uint64_t pace = PACE_MS_PER_PEER * peer_count(member);
    bool resumes = member->resume_at;

    if (!resumes && member->busy_until > now + (PACE_BURST - 1) * pace)
        return false;
    member->guarded = false;
    if (roll_call_others(member, transaction))
        proposal.warns = true;
    else
        propose_claims(member, &proposal);
    if (proposal.calm_deferred && proposal.calm < CALM_CLAIMS_PER_TRANSACTION)
        member->tidy_round = member->ledger.revision;
    if (!resumes && !member->resume_at && !member->to_call)
        roll_call_answer(member, transaction);
    roll_call_vouch(member, transaction);
    if (!transaction->operation_count)
        return false;
    if (proposal.calm)
        member->tidy_at = now + MAX(TIDY_MS_LEAST, TIDY_MS_PER_PEER * peer_count(member));
    if (!resumes)
        member->busy_until = MAX(member->busy_until, now) + pace;
    transaction_require(transaction, own_key(member), member->joined);
    if (member->guarded)
        transaction_require(transaction, must_format(KEY_GROWN), member->ledger.grown);
    if (member->guarded || proposal.warns)
        transaction_add(transaction, (struct operation){.key = must_format(KEY_GROWN),
                                                        .value = must_format("yes")});
    return true;
}

bool member_propose(struct member *member, uint64_t now, struct transaction *transaction)
{
    if (member->membership == MEMBERSHIP_JOINING && has_caught_up(member))
        propose_joining(member, transaction);
    else if (!member_is_current(member) || !propose_changes(member, now, transaction))
        return false;
    member->awaits_verdict = true;
    return true;
}

/* Of members that grow at once only one succeeds, so the rest spread out. */
static void back_off(struct member *member, uint64_t now)
{
    uint64_t window = (uint64_t)2 * MEMBER_TICK_MS << MIN(member->conflicts, BACKOFF_DOUBLINGS_MAX);

    window = MIN(window, 1 + BACKOFF_MS_PER_PEER * peer_count(member));
    member->conflicts++;
    member->grow_at = MAX(member->grow_at, now + (uint64_t)rand_r(&member->seed) % window);
    member->busy_until -= MIN(member->busy_until, PACE_MS_PER_PEER * peer_count(member));
}

void member_conclude(struct member *member, enum verdict verdict, int64_t revision, uint64_t now)
{
    size_t count = member->write_count;

    member->awaits_verdict = false;
    member->write_count = 0;
    if (verdict == VERDICT_UNKNOWN) {
        member_go_offline(member);
    } else if (verdict == VERDICT_CONFLICT) {
        back_off(member, now);
    } else if (member->membership == MEMBERSHIP_JOINING) {
        member->membership = MEMBERSHIP_JOINED;
        member->joined = member->written = revision;
        member->trust_at = now + MEMBER_TRUST_MS;
    } else {
        member->written = revision;
        member->conflicts = member->guarded ? 0 : member->conflicts;
        member->to_call -= member->calling;
        /* Before the watch says so, since the new shares may be used from now on. */
        if (member->guarded)
            member->history.revision = revision;
        for (size_t i = 0; i < count; i++) {
            struct holding *own = &member->writes[i].account->own;

            member->memo_is_stale |= own->held != member->writes[i].share;
            holding_note_confirmed(own, member->writes[i].share, now);
        }
    }
}

static void remove_member(const char *name, struct transaction *transaction)
{
    transaction_add(transaction, (struct operation){.key = must_format(KEY_MEMBER, name)});
    transaction_add(transaction,
                    (struct operation){.key = must_format(KEY_CLAIM, name, ""), .prefix = true});
}

bool member_has_running(const struct member *member)
{
    for (struct account *account = member->ledger.accounts; account; account = account->hh.next)
        if (account->own.usage.running)
            return true;
    return false;
}

void member_leave(const struct member *member, struct transaction *transaction)
{
    const char *name = member->ledger.self->name;

    transaction_require(transaction, own_key(member), member->joined);
    transaction_add(transaction, (struct operation){.key = must_format(KEY_ALIVE, name)});
    remove_member(name, transaction);
}

void member_forget(const struct peer *peer, struct transaction *transaction)
{
    transaction_require(transaction, must_format(KEY_MEMBER, peer->name), peer->revision);
    transaction_require(transaction, must_format(KEY_ALIVE, peer->name), 0);
    remove_member(peer->name, transaction);
}
