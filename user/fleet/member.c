#include "fleet/member.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define CLAIMS_PER_TRANSACTION (TRANSACTION_SIZE - 8)
#define ROUTINE_CLAIMS_PER_TRANSACTION (CLAIMS_PER_TRANSACTION / 2)
#define DUPLICATE_MS (3 * MEMBER_LEASE_MS)

/* Every write reaches every member, so these grow with the fleet. */
#define WRITE_MS_PER_PEER 5
#define WRITE_BURST 4
#define REBALANCE_MS_PER_PEER 100
#define REBALANCE_MS_LEAST 500
#define BACKOFF_MS_PER_PEER 6
#define BACKOFF_DOUBLINGS_MAX 8

void member_init(struct member *member, const char *name, const char *token, unsigned seed)
{
    *member = (struct member){.token = must_format("%s", token), .seed = seed, .samples = 1};
    replica_init(&member->replica, name);
}

void member_free(struct member *member)
{
    replica_free(&member->replica);
    history_free(&member->history);
    free(member->token);
}

void member_go_online(struct member *member)
{
    member->membership = MEMBERSHIP_JOINING;
    member->written = member->rebalance_round = 0;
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

void member_observe(struct member *member, struct shared_limit *limit, const struct usage *usage,
                    uint64_t now)
{
    limit->seen = member->samples;
    if (own_share_observe(&limit->own, usage, now))
        limit->up_to_date = false;
}

void member_end_sample(struct member *member, uint64_t now)
{
    for (struct shared_limit *limit = member->replica.limits; limit; limit = limit->hh.next)
        if (!member_has_observed(member, limit))
            member_observe(member, limit, NULL, now);
    member->samples++;
}

static bool has_caught_up(const struct member *member)
{
    return !member->awaits_verdict && member->replica.revision >= member->written;
}

bool member_is_evicted(const struct member *member)
{
    const struct peer *self = member->replica.self;

    return member->membership == MEMBERSHIP_JOINED && has_caught_up(member) &&
           (self->revision != member->joined || !self->alive);
}

bool member_is_current(const struct member *member)
{
    return member->membership == MEMBERSHIP_JOINED && has_caught_up(member) &&
           !member_is_evicted(member);
}

void member_prune(struct member *member)
{
    if (!member->awaits_verdict)
        replica_prune(&member->replica);
}

static uint64_t peer_count(const struct member *member)
{
    return HASH_COUNT(member->replica.peers);
}

static bool has_own_token(const struct member *member)
{
    const char *token = member->replica.self->token;

    return token && strcmp(token, member->token) == 0;
}

/*
 * A member key with this name and another token is assumed to be this host's from before a reboot,
 * if it is silent or etcd was restored from a snapshot. Not so if its daemon has been seen to run.
 */
static void review_name(struct member *member, bool lost, uint64_t now)
{
    const struct peer *self = member->replica.self;
    bool foreign = self->token && !has_own_token(member) && !lost;

    if (!foreign || !self->alive)
        member->contested_since = 0;
    else if (!member->contested_since)
        member->contested_since = now;
    member->has_duplicate =
        foreign && (member->has_duplicate ||
                    (member->contested_since && now >= member->contested_since + DUPLICATE_MS));
    member->membership = foreign && (self->alive || member->has_duplicate) ? MEMBERSHIP_CONTESTED
                                                                           : MEMBERSHIP_JOINING;
}

static void plan_alone(const struct member *member, struct shared_limit *limit, bool lost)
{
    struct own_share *own = &limit->own;
    bool unbounded = own->present && own->usage.limit == UNLIMITED && !own->was_limited;

    /* The claims that left it so little room may be among what was lost. */
    if (lost)
        own->held = own_share_safe(own);
    /* This member was forgotten, or another daemon has its name. */
    else if (member->membership != MEMBERSHIP_OFFLINE && !has_own_token(member) && !unbounded)
        own->held = 0;
    if (member->membership == MEMBERSHIP_OFFLINE && member->was_cut_off && unbounded &&
        !limit->claim_count)
        own->held = UNLIMITED;
    own->cap = own_share_safe(own);
}

static struct circumstances circumstances_at(const struct member *member, uint64_t now)
{
    return (struct circumstances){.now = now,
                                  .trusts = member->trusts,
                                  .may_grow = member->trusts && now >= member->grow_at,
                                  .may_rebalance = now >= member->rebalance_at};
}

bool member_plan(struct member *member, uint64_t now)
{
    struct replica *replica = &member->replica;
    bool joined = member->membership == MEMBERSHIP_JOINED;
    bool joining = !joined && member->membership != MEMBERSHIP_OFFLINE;
    bool lost = joining && history_is_lost(&member->history, replica);
    bool changed = false;
    struct claim next;

    if (joined ? !member_is_current(member) : member->awaits_verdict)
        return false;
    if (joining)
        review_name(member, lost, now);
    if (joined)
        roll_call_review(member, now);
    for (struct shared_limit *limit = replica->limits; limit; limit = limit->hh.next) {
        struct own_share *own = &limit->own;
        uint32_t safe = own_share_safe(own);

        limit->up_to_date &= joined && !replica->all_dirty;
        if (!joined)
            plan_alone(member, limit, lost);
        else if (!limit->up_to_date)
            own_share_decide(replica, limit, circumstances_at(member, now), &next);
        changed |= own->present && own->cap != own->applied;
        member->cache_is_stale |= own_share_safe(own) != safe;
    }
    replica->all_dirty = false;
    return changed;
}

static char *own_key(const struct member *member)
{
    return must_format(KEY_MEMBER, member->replica.self->name);
}

static void propose_joining(struct member *member, struct transaction *transaction)
{
    const struct peer *self = member->replica.self;
    char *alive_key = must_format(KEY_ALIVE, self->name);

    roll_call_join(member, transaction);
    transaction_require(transaction, own_key(member), self->revision);
    transaction_add(transaction, own_key(member), must_format("%s", member->token));
    transaction_add(transaction, alive_key, must_format("yes"))->leased = true;
}

static char *claim_key(const struct member *member, const struct shared_limit *limit)
{
    return must_format(KEY_CLAIM, member->replica.self->name, limit->name);
}

static void write_claim(struct member *member, struct shared_limit *limit,
                        const struct claim *claim, struct decision decision,
                        struct transaction *transaction)
{
    transaction_require(transaction, claim_key(member, limit), claim->revision);
    transaction_add(transaction, claim_key(member, limit),
                    decision.withdraws ? NULL : claim_text(claim));
    member->cache_is_stale |= decision.held < limit->own.held;
    own_share_note_sent(&limit->own, decision.held);
    member->writes[member->write_count].limit = limit;
    member->writes[member->write_count++].share = decision.held;
}

/* A transaction while it is being filled. */
struct proposal {
    struct transaction *transaction;
    struct circumstances circumstances;
    size_t routine; /* claims of low urgency in it */
    bool routine_deferred;
    bool warns; /* it has a change that a member about to grow must see first */
};

static bool has_turn(const struct member *member, struct proposal *proposal,
                     const struct claim *claim)
{
    if (!proposal->circumstances.may_rebalance ||
        proposal->routine == ROUTINE_CLAIMS_PER_TRANSACTION)
        return false;
    proposal->routine_deferred |= claim->revision > member->rebalance_round;
    proposal->routine += claim->revision <= member->rebalance_round;
    return claim->revision <= member->rebalance_round;
}

static void propose_claim(struct member *member, struct shared_limit *limit,
                          struct proposal *proposal)
{
    const struct claim *stored = claim_of(limit, member->replica.self);
    struct claim next;
    struct decision decision =
        own_share_decide(&member->replica, limit, proposal->circumstances, &next);

    limit->up_to_date = !decision.urgency && !decision.recurs;
    if (!decision.urgency ||
        (decision.urgency == URGENCY_LOW && !has_turn(member, proposal, &next)))
        return;
    member->grows |= decision.grows;
    proposal->warns |= !decision.withdraws && (!stored || next.limit < stored->limit ||
                                               claim_occupies(&next) > claim_occupies(stored));
    write_claim(member, limit, &next, decision, proposal->transaction);
}

static void propose_claims(struct member *member, struct proposal *proposal)
{
    struct shared_limit *limit = member->replica.limits;
    size_t index = 0;

    for (; limit && member->write_count < CLAIMS_PER_TRANSACTION; limit = limit->hh.next)
        if (index++ >= member->resume_at && !limit->up_to_date)
            propose_claim(member, limit, proposal);
    member->resume_at = limit ? index : 0;
}

static bool propose_changes(struct member *member, uint64_t now, struct transaction *transaction)
{
    struct proposal proposal = {.transaction = transaction,
                                .circumstances = circumstances_at(member, now)};
    uint64_t interval = WRITE_MS_PER_PEER * peer_count(member);
    bool resumes = member->resume_at;

    if (!resumes && member->busy_until > now + (WRITE_BURST - 1) * interval)
        return false;
    member->grows = false;
    if (roll_call_others(member, transaction))
        proposal.warns = true;
    else
        propose_claims(member, &proposal);
    if (proposal.routine_deferred && proposal.routine < ROUTINE_CLAIMS_PER_TRANSACTION)
        member->rebalance_round = member->replica.revision;
    if (!resumes && !member->resume_at && !member->to_call)
        roll_call_answer(member, transaction);
    roll_call_confirm_history(member, transaction);
    if (!transaction->operation_count)
        return false;
    if (proposal.routine)
        member->rebalance_at =
            now + MAX(REBALANCE_MS_LEAST, REBALANCE_MS_PER_PEER * peer_count(member));
    if (!resumes)
        member->busy_until = MAX(member->busy_until, now) + interval;
    transaction_require(transaction, own_key(member), member->joined);
    if (member->grows)
        transaction_require(transaction, must_format(KEY_GROWN), member->replica.grown);
    if (member->grows || proposal.warns)
        transaction_add(transaction, must_format(KEY_GROWN), must_format("yes"));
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
    member->busy_until -= MIN(member->busy_until, WRITE_MS_PER_PEER * peer_count(member));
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
        member->conflicts = member->grows ? 0 : member->conflicts;
        member->to_call -= member->calling;
        /* The watch reports this later, but the new shares are in use from now on. */
        if (member->grows)
            member->history.revision = revision;
        for (size_t i = 0; i < count; i++) {
            struct own_share *own = &member->writes[i].limit->own;

            member->cache_is_stale |= own->held != member->writes[i].share;
            own_share_note_confirmed(own, member->writes[i].share, now);
        }
    }
}

static void remove_member(const char *name, struct transaction *transaction)
{
    transaction_add(transaction, must_format(KEY_MEMBER, name), NULL);
    transaction_add(transaction, must_format(KEY_CLAIM, name, ""), NULL)->prefix = true;
}

bool member_has_running(const struct member *member)
{
    for (struct shared_limit *limit = member->replica.limits; limit; limit = limit->hh.next)
        if (limit->own.usage.running)
            return true;
    return false;
}

void member_leave(const struct member *member, struct transaction *transaction)
{
    const char *name = member->replica.self->name;

    transaction_require(transaction, own_key(member), member->joined);
    transaction_add(transaction, must_format(KEY_ALIVE, name), NULL);
    remove_member(name, transaction);
}

void member_forget(const struct peer *peer, struct transaction *transaction)
{
    transaction_require(transaction, must_format(KEY_MEMBER, peer->name), peer->revision);
    transaction_require(transaction, must_format(KEY_ALIVE, peer->name), 0);
    remove_member(peer->name, transaction);
}
