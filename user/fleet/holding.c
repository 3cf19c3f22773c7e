#include "fleet/holding.h"

#include <string.h>

#include "fleet/division.h"

#define WINDOW_MS 400
#define OWED_MS 10000
/* A handover leaves a slot idle for a moment, so turns are long unless many wait for theirs. */
#define TURN_MS_LEAST 250
#define TURN_MS_MOST 500
#define ROUND_MS 1000
/* For a slot that is not yet used, as when another limit holds its client back. */
#define LONG_TURN_MS 1000

static uint32_t less(uint64_t whole, uint64_t part)
{
    return whole > part ? (uint32_t)(whole - part) : 0;
}

static uint64_t recent_demand(struct holding *own, uint64_t now)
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

bool holding_observe(struct holding *own, const struct usage *usage, uint64_t now)
{
    static const struct usage gone = {.limit = UNLIMITED, .retired = true};
    struct holding before = *own;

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

uint32_t holding_safe_share(const struct holding *own)
{
    return MIN(own->held, own->room);
}

void holding_note_sent(struct holding *own, uint32_t share)
{
    if (share < own->held)
        own->starving_since = 0;
    own->held = MIN(own->held, share);
    own->cap = MIN(own->cap, share);
}

void holding_note_confirmed(struct holding *own, uint32_t share, uint64_t now)
{
    if (share && !own->held) {
        own->turn_began = now;
        own->turn_used = false;
    }
    own->held = share;
}

/* What the other members' claims come to. */
struct survey {
    struct claim bids[LEDGER_PEERS_MAX]; /* this member's, and then those of the live ones */
    size_t bid_count;
    uint64_t occupied;
    uint64_t stranded;
    uint32_t starving;
    bool pressed; /* one of them lacks slots */
    bool corrupt;
};

/* A silent member cannot take up `set --fleet`, and must not hold it back. */
static bool is_overruled(const struct ledger *ledger, const struct holding *own,
                         const struct claim *claim)
{
    const struct fleet_order *order =
        claim->peer->alive || !own->target ? NULL : ledger_find_order(ledger, own->target);

    return order && order->revision > claim->revision;
}

static void survey_others(const struct ledger *ledger, struct account *account,
                          struct survey *survey)
{
    struct holding *own = &account->own;

    survey->bid_count = 1;
    survey->occupied = survey->stranded = survey->starving = 0;
    survey->pressed = survey->corrupt = false;
    own->lowest = own->usage.retired ? UNLIMITED : own->usage.limit;
    own->highest = own->lowest;
    for (size_t i = 0; i < account->claim_count; i++) {
        const struct claim *claim = &account->claims[i];

        if (claim->peer == ledger->self)
            continue;
        survey->occupied += claim_occupies(claim);
        survey->corrupt |= claim->corrupt;
        if (!is_overruled(ledger, own, claim))
            own->lowest = MIN(own->lowest, claim->limit);
        if (!claim->peer->alive) {
            survey->stranded += claim_occupies(claim);
        } else if (!claim->retired && !claim->corrupt) {
            own->highest = MAX(own->highest, claim->limit);
            survey->bids[survey->bid_count++] = *claim;
            survey->starving += claim_starves(claim);
            survey->pressed |= claim->want > claim->share || !claim->share;
        }
    }
    own->stranded = own->lowest == UNLIMITED ? 0 : MIN(survey->stranded, own->lowest);
    own->room = own->lowest == UNLIMITED ? UNLIMITED : less(own->lowest, survey->occupied);
}

static uint32_t target_for(const struct account *account, struct survey *survey,
                           const struct claim *bid)
{
    const struct holding *own = &account->own;

    if (own->usage.retired || own->lowest == UNLIMITED)
        return own->usage.retired ? 0 : UNLIMITED;
    survey->bids[0] = *bid;
    return division_target(&(struct division){survey->bids, survey->bid_count,
                                              own->lowest - own->stranded,
                                              strstr(account->name, "/sorter/")});
}

/*
 * The slots that ought to move may be in use for hours. So while a member has none, every holder
 * offers the next that falls free. With fewer slots than members, this makes them take turns.
 */
static bool must_offer_one(struct holding *own, const struct survey *survey, uint32_t share,
                           uint64_t now)
{
    if (!share || own->room == UNLIMITED || survey->starving <= less(own->room, share)) {
        own->starving_since = 0;
        return false;
    }
    if (!own->starving_since)
        own->starving_since = now;

    uint64_t turn = (uint64_t)ROUND_MS * own->lowest / survey->starving;

    turn = MIN(MAX(turn, TURN_MS_LEAST), TURN_MS_MOST);
    return now >= own->starving_since + (share > 1 ? LONG_TURN_MS : 0) &&
           now >= own->turn_began + (own->turn_used ? turn : LONG_TURN_MS);
}

/* The room, less one for each starving member that is ahead. */
static uint32_t room_to_grow(const struct holding *own, const struct survey *survey,
                             const struct claim *bid)
{
    uint32_t ahead = 0;

    for (size_t i = 1; own->room != UNLIMITED && i < survey->bid_count; i++)
        ahead += claim_starves(&survey->bids[i]) && claim_goes_before(&survey->bids[i], bid);
    return less(own->room, ahead);
}

static bool differ_much(uint32_t a, uint32_t b)
{
    return MAX(a, b) - MIN(a, b) > MAX(a, b) / 4;
}

static void set_turn(struct claim *next, const struct claim *booked, int64_t revision)
{
    next->turn = !claim_starves(next)    ? 0
                 : claim_starves(booked) ? booked->turn
                                         : (uint64_t)revision;
}

/* The state of one decision. */
struct weighing {
    struct claim booked; /* in etcd; revision 0 if there is none */
    uint32_t target;
    uint32_t booked_target; /* by the want in etcd, which is what the others go by */
    uint32_t allowed;
    bool pressed;
};

static uint32_t allowance(struct holding *own, const struct survey *survey,
                          const struct weighing *weighing, struct circumstances circumstances)
{
    uint32_t share = weighing->booked.share;
    uint32_t allowed = weighing->target;

    if (survey->corrupt || (!weighing->pressed && allowed < share &&
                            !(circumstances.may_tidy && differ_much(allowed, share))))
        allowed = share;
    if (!survey->corrupt && must_offer_one(own, survey, share, circumstances.now))
        allowed = MIN(allowed, share - 1);
    return MIN(allowed, own->room);
}

static enum urgency urgency_of(const struct weighing *weighing, const struct claim *next,
                               bool held_rises)
{
    const struct claim *booked = &weighing->booked;
    bool moves = next->share != booked->share || weighing->target != weighing->booked_target;

    if (!booked->revision || booked->corrupt || next->limit != booked->limit ||
        next->retired != booked->retired || (held_rises && next->share <= booked->share) ||
        (next->share == booked->share && claim_occupies(next) != claim_occupies(booked)) ||
        claim_starves(next) != claim_starves(booked) ||
        (next->want > next->share && booked->want <= booked->share) || (moves && weighing->pressed))
        return URGENCY_PRESSING;
    return next->share != booked->share || next->used != booked->used || next->want != booked->want
               ? URGENCY_CALM
               : URGENCY_NONE;
}

static bool has_nothing_left(const struct holding *own)
{
    return own->usage.retired && !own->applied && !own->usage.running;
}

/* The booked share may be a snapshot's, so `held` takes its place. */
static struct decision decide_in_roll_call(struct holding *own, const struct claim *booked,
                                           bool trusts, struct claim *next)
{
    own->was_limited |= own->lowest != UNLIMITED;
    if (own->was_limited && own->held == UNLIMITED)
        own->held = 0;

    uint32_t allowed = own->usage.retired            ? 0
                       : trusts && !own->was_limited ? UNLIMITED
                                                     : MIN(own->held, own->lowest);

    own->cap = MIN(allowed, holding_safe_share(own));
    next->share = MAX(allowed, MIN(MAX(own->applied, next->used), own->held));

    bool differs = !booked->revision || booked->corrupt || next->share != booked->share ||
                   next->share > own->held || claim_occupies(next) != claim_occupies(booked) ||
                   next->limit != booked->limit || next->retired != booked->retired;

    return (struct decision){
        .urgency = differs ? URGENCY_PRESSING : URGENCY_NONE, .held = next->share, .recurs = true};
}

static struct decision withdrawal(const struct claim *booked)
{
    return (struct decision){.urgency = booked->revision ? URGENCY_PRESSING : URGENCY_NONE,
                             .withdraws = true};
}

struct decision holding_decide(const struct ledger *ledger, struct account *account,
                               struct circumstances circumstances, struct claim *next)
{
    struct holding *own = &account->own;
    const struct claim *found = account_claim(account, ledger->self);
    struct weighing weighing = {.booked = found ? *found : (struct claim){.peer = ledger->self}};
    const struct claim *booked = &weighing.booked;
    struct survey survey;

    survey_others(ledger, account, &survey);
    if (!ledger->self->called && (own->lowest != UNLIMITED || own->usage.retired))
        own->held = MIN(own->held, booked->share);
    *next = *booked;
    next->used = own->usage.running;
    next->want = MIN(own->want, own->lowest);
    next->limit = own->usage.retired ? UNLIMITED : own->usage.limit;
    next->retired = own->usage.retired;
    set_turn(next, booked, ledger->revision);
    if (has_nothing_left(own)) {
        own->cap = 0;
        return withdrawal(booked);
    }
    if (ledger->called)
        return decide_in_roll_call(own, booked, circumstances.trusts, next);
    own->was_limited = own->lowest != UNLIMITED || (own->was_limited && !circumstances.trusts);
    weighing.target = target_for(account, &survey, next);
    weighing.booked_target =
        next->want == booked->want ? weighing.target : target_for(account, &survey, booked);
    weighing.pressed = survey.pressed || own->usage.retired || next->want > booked->share ||
                       !booked->share || booked->share > own->room;
    weighing.allowed = allowance(own, &survey, &weighing, circumstances);
    own->cap = own->usage.retired ? 0 : MIN(own->held, weighing.allowed);
    if (weighing.allowed < booked->share)
        next->share = MAX(weighing.allowed, MIN(MAX(own->applied, next->used), booked->share));
    else if (circumstances.may_grow)
        next->share = MAX(booked->share, MIN(weighing.allowed, room_to_grow(own, &survey, next)));
    set_turn(next, booked, ledger->revision);

    uint32_t held = circumstances.trusts ? next->share : MIN(next->share, own->held);

    return (struct decision){.urgency = urgency_of(&weighing, next, held > own->held),
                             .held = held,
                             .guarded = next->share > booked->share,
                             .recurs = own->starving_since || !circumstances.may_grow ||
                                       differ_much(weighing.target, booked->share)};
}
