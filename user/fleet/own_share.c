#include "fleet/own_share.h"

#include <string.h>

#include "fleet/division.h"

#define WINDOW_MS 400
#define OWED_MS 10000
/* Passing a slot on leaves it idle for a moment, so turns are long unless many wait for theirs. */
#define TURN_MS_LEAST 250
#define TURN_MS_MOST 500
#define ROUND_MS 1000
/* The turn of a slot that is not used yet, as when another limit holds its client back. */
#define LONG_TURN_MS 1000

static uint32_t less(uint64_t whole, uint64_t part)
{
    return whole > part ? (uint32_t)(whole - part) : 0;
}

static uint64_t recent_demand(struct own_share *own, uint64_t now)
{
    const struct usage *usage = &own->usage;
    struct demand_window *latest = &own->windows[0];

    if (now >= own->window_end) {
        own->windows[1] = now < own->window_end + WINDOW_MS ? *latest : (struct demand_window){};
        *latest = (struct demand_window){};
        own->window_end = now + WINDOW_MS;
    }
    latest->peak = MAX(latest->peak, MAX(usage->demand, usage->used));
    latest->refused = MIN((uint64_t)latest->refused + usage->refused, UINT32_MAX);

    /* A refused client would still be running. A check needs its slot only for a moment. */
    uint64_t present =
        (uint64_t)usage->demand + latest->refused + own->windows[1].refused + usage->checks;

    return MAX(present, MAX(latest->peak, own->windows[1].peak));
}

bool own_share_observe(struct own_share *own, const struct usage *usage, uint64_t now)
{
    static const struct usage gone = {.limit = UNLIMITED, .retired = true};
    struct own_share before = *own;

    own->present = usage;
    own->usage = usage ? *usage : gone;
    own->applied = usage ? own->cap : 0;
    own->turn_used |= own->usage.used;
    if (own->usage.used)
        own->owed_until = 0;
    else if (own->usage.refused && !own->held)
        own->owed_until = now + OWED_MS;

    uint64_t demand = recent_demand(own, now);

    own->want =
        own->usage.retired ? 0 : MIN(MAX(demand, now < own->owed_until), own->usage.ceiling);
    return own->want != before.want || own->applied != before.applied ||
           own->present != before.present || own->usage.limit != before.usage.limit ||
           own->usage.running != before.usage.running || own->usage.retired != before.usage.retired;
}

uint32_t own_share_safe(const struct own_share *own)
{
    return MIN(own->held, own->room);
}

void own_share_note_sent(struct own_share *own, uint32_t share)
{
    if (share < own->held)
        own->starving_since = 0;
    own->held = MIN(own->held, share);
    own->cap = MIN(own->cap, share);
}

void own_share_note_confirmed(struct own_share *own, uint32_t share, uint64_t now)
{
    if (share && !own->held) {
        own->turn_began = now;
        own->turn_used = false;
    }
    own->held = share;
}

/* The totals of the other members' claims. */
struct other_claims {
    struct claim bids[REPLICA_PEERS_MAX]; /* this member's, and then those of the live ones */
    size_t bid_count;
    uint64_t occupied;
    uint64_t stranded;
    uint32_t starving;
    bool contended; /* one of them lacks slots */
    bool corrupt;
};

/* A silent member cannot apply `set --fleet`, so its older limit must not count. */
static bool is_overruled(const struct replica *replica, const struct own_share *own,
                         const struct claim *claim)
{
    const struct fleet_setting *setting =
        claim->peer->alive || !own->target ? NULL : replica_find_setting(replica, own->target);

    return setting && setting->revision > claim->revision;
}

static void sum_other_claims(const struct replica *replica, struct shared_limit *limit,
                             struct other_claims *others)
{
    struct own_share *own = &limit->own;

    others->bid_count = 1;
    others->occupied = others->stranded = others->starving = 0;
    others->contended = others->corrupt = false;
    own->lowest = own->usage.retired ? UNLIMITED : own->usage.limit;
    own->highest = own->lowest;
    for (size_t i = 0; i < limit->claim_count; i++) {
        const struct claim *claim = &limit->claims[i];

        if (claim->peer == replica->self)
            continue;
        others->occupied += claim_occupies(claim);
        others->corrupt |= claim->corrupt;
        if (!is_overruled(replica, own, claim))
            own->lowest = MIN(own->lowest, claim->limit);
        if (!claim->peer->alive) {
            others->stranded += claim_occupies(claim);
        } else if (!claim->retired && !claim->corrupt) {
            own->highest = MAX(own->highest, claim->limit);
            others->bids[others->bid_count++] = *claim;
            others->starving += claim_starves(claim);
            others->contended |= claim->want > claim->share || !claim->share;
        }
    }
    own->stranded = own->lowest == UNLIMITED ? 0 : MIN(others->stranded, own->lowest);
    own->room = own->lowest == UNLIMITED ? UNLIMITED : less(own->lowest, others->occupied);
}

static uint32_t target_for(const struct shared_limit *limit, struct other_claims *others,
                           const struct claim *bid)
{
    const struct own_share *own = &limit->own;

    if (own->usage.retired || own->lowest == UNLIMITED)
        return own->usage.retired ? 0 : UNLIMITED;
    others->bids[0] = *bid;
    return division_target(&(struct division){others->bids, others->bid_count,
                                              own->lowest - own->stranded,
                                              strstr(limit->name, "/sorter/")});
}

/*
 * The slots that ought to move may be in use for hours. So while a member has none, every member
 * with a share offers the next that falls free. With fewer slots than members, this makes them take
 * turns.
 */
static bool must_offer_one(struct own_share *own, const struct other_claims *others, uint32_t share,
                           uint64_t now)
{
    if (!share || own->room == UNLIMITED || others->starving <= less(own->room, share)) {
        own->starving_since = 0;
        return false;
    }
    if (!own->starving_since)
        own->starving_since = now;

    uint64_t turn = (uint64_t)ROUND_MS * own->lowest / others->starving;

    turn = MIN(MAX(turn, TURN_MS_LEAST), TURN_MS_MOST);
    return now >= own->starving_since + (share > 1 ? LONG_TURN_MS : 0) &&
           now >= own->turn_began + (own->turn_used ? turn : LONG_TURN_MS);
}

/* The room, less one for each starving member that is ahead. */
static uint32_t room_to_grow(const struct own_share *own, const struct other_claims *others,
                             const struct claim *bid)
{
    uint32_t ahead = 0;

    for (size_t i = 1; own->room != UNLIMITED && i < others->bid_count; i++)
        ahead += claim_starves(&others->bids[i]) && claim_goes_before(&others->bids[i], bid);
    return less(own->room, ahead);
}

static bool differ_much(uint32_t a, uint32_t b)
{
    return MAX(a, b) - MIN(a, b) > MAX(a, b) / 4;
}

static void set_turn(struct claim *next, const struct claim *stored, int64_t revision)
{
    next->turn = !claim_starves(next)    ? 0
                 : claim_starves(stored) ? stored->turn
                                         : (uint64_t)revision;
}

/* The state of one decision. */
struct plan {
    struct claim stored; /* in etcd; revision 0 if there is none */
    uint32_t target;
    uint32_t stored_target; /* by the want in etcd, which is what the others go by */
    uint32_t allowed;
    bool contended; /* a member, perhaps this one, waits for slots to move */
};

static uint32_t allowance(struct own_share *own, const struct other_claims *others,
                          const struct plan *plan, struct circumstances circumstances)
{
    uint32_t share = plan->stored.share;
    uint32_t allowed = plan->target;

    if (others->corrupt || (!plan->contended && allowed < share &&
                            !(circumstances.may_rebalance && differ_much(allowed, share))))
        allowed = share;
    if (!others->corrupt && must_offer_one(own, others, share, circumstances.now))
        allowed = MIN(allowed, share - 1);
    return MIN(allowed, own->room);
}

static enum urgency urgency_of(const struct plan *plan, const struct claim *next, bool held_rises)
{
    const struct claim *stored = &plan->stored;
    bool moves = next->share != stored->share || plan->target != plan->stored_target;

    if (!stored->revision || stored->corrupt || next->limit != stored->limit ||
        next->retired != stored->retired || (held_rises && next->share <= stored->share) ||
        (next->share == stored->share && claim_occupies(next) != claim_occupies(stored)) ||
        claim_starves(next) != claim_starves(stored) ||
        (next->want > next->share && stored->want <= stored->share) || (moves && plan->contended))
        return URGENCY_HIGH;
    return next->share != stored->share || next->used != stored->used || next->want != stored->want
               ? URGENCY_LOW
               : URGENCY_NONE;
}

static bool has_nothing_left(const struct own_share *own)
{
    return own->usage.retired && !own->applied && !own->usage.running;
}

/* The share in etcd may come from an old snapshot, so `held` is written in its place. */
static struct decision decide_in_roll_call(struct own_share *own, const struct claim *stored,
                                           bool trusts, struct claim *next)
{
    own->was_limited |= own->lowest != UNLIMITED;
    if (own->was_limited && own->held == UNLIMITED)
        own->held = 0;

    uint32_t allowed = own->usage.retired            ? 0
                       : trusts && !own->was_limited ? UNLIMITED
                                                     : MIN(own->held, own->lowest);

    own->cap = MIN(allowed, own_share_safe(own));
    next->share = MAX(allowed, MIN(MAX(own->applied, next->used), own->held));

    bool differs = !stored->revision || stored->corrupt || next->share != stored->share ||
                   next->share > own->held || claim_occupies(next) != claim_occupies(stored) ||
                   next->limit != stored->limit || next->retired != stored->retired;

    return (struct decision){
        .urgency = differs ? URGENCY_HIGH : URGENCY_NONE, .held = next->share, .recurs = true};
}

struct decision own_share_decide(const struct replica *replica, struct shared_limit *limit,
                                 struct circumstances circumstances, struct claim *next)
{
    struct own_share *own = &limit->own;
    const struct claim *found = claim_of(limit, replica->self);
    struct plan plan = {.stored = found ? *found : (struct claim){.peer = replica->self}};
    const struct claim *stored = &plan.stored;
    struct other_claims others;

    sum_other_claims(replica, limit, &others);
    if (!replica->self->called && (own->lowest != UNLIMITED || own->usage.retired))
        own->held = MIN(own->held, stored->share);
    *next = *stored;
    next->used = own->usage.running;
    next->want = MIN(own->want, own->lowest);
    next->limit = own->usage.retired ? UNLIMITED : own->usage.limit;
    next->retired = own->usage.retired;
    set_turn(next, stored, replica->revision);
    if (has_nothing_left(own)) {
        own->cap = 0;
        return (struct decision){.urgency = stored->revision ? URGENCY_HIGH : URGENCY_NONE,
                                 .withdraws = true};
    }
    if (replica->called)
        return decide_in_roll_call(own, stored, circumstances.trusts, next);
    own->was_limited = own->lowest != UNLIMITED || (own->was_limited && !circumstances.trusts);
    plan.target = target_for(limit, &others, next);
    plan.stored_target =
        next->want == stored->want ? plan.target : target_for(limit, &others, stored);
    plan.contended = others.contended || own->usage.retired || next->want > stored->share ||
                     !stored->share || stored->share > own->room;
    plan.allowed = allowance(own, &others, &plan, circumstances);
    own->cap = own->usage.retired ? 0 : MIN(own->held, plan.allowed);
    if (plan.allowed < stored->share)
        next->share = MAX(plan.allowed, MIN(MAX(own->applied, next->used), stored->share));
    else if (circumstances.may_grow)
        next->share = MAX(stored->share, MIN(plan.allowed, room_to_grow(own, &others, next)));
    set_turn(next, stored, replica->revision);

    uint32_t held = circumstances.trusts ? next->share : MIN(next->share, own->held);

    return (struct decision){.urgency = urgency_of(&plan, next, held > own->held),
                             .held = held,
                             .grows = next->share > stored->share,
                             .recurs = own->starving_since || !circumstances.may_grow ||
                                       differ_much(plan.target, stored->share)};
}
