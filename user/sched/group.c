#include "sched/group.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/hash.h"
#include "base/memory.h"

/* A turn moves on by this, divided by the weight in percent. */
#define STRIDE (1ULL << 30)
/* For the heaviest backend. Shares then differ by about a tenth. */
#define RING_POINTS 128
#define RING_CHOICES 64

/* Consistent hashing: a client keeps its backend while others come and go. */
struct ring_point {
    uint64_t hash;
    struct sched_backend *backend;
};

/* Call when the members or their weights change. */
static void hash_ring_forget(struct sched_group *group)
{
    free(group->ring);
    group->ring = NULL;
    group->ring_size = 0;
}

static int compare_points(const void *a, const void *b)
{
    uint64_t first = ((const struct ring_point *)a)->hash;
    uint64_t second = ((const struct ring_point *)b)->hash;

    return (first > second) - (first < second);
}

static void build_ring(struct sched_group *group)
{
    uint32_t heaviest = 1;
    size_t members = 0;

    for (const struct sched_backend *each = group->members; each; each = each->next, members++)
        heaviest = MAX(heaviest, each->terms.weight);
    group->ring = must_resize(NULL, members * RING_POINTS, sizeof(*group->ring));
    for (struct sched_backend *each = group->members; each; each = each->next)
        for (uint64_t i = 0; i < howmany(RING_POINTS * each->terms.weight, heaviest); i++)
            group->ring[group->ring_size++] =
                (struct ring_point){hash_mix(each->identity + i * GOLDEN_RATIO_64), each};
    qsort(group->ring, group->ring_size, sizeof(*group->ring), compare_points);
}

static struct sched_backend *owner_of(const struct sched_group *group, uint64_t hash)
{
    size_t low = 0;

    for (size_t high = group->ring_size; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (group->ring[middle].hash < hash)
            low = middle + 1;
        else
            high = middle;
    }
    return group->ring[low % group->ring_size].backend;
}

/*
 * The client's first choice that is available in the tier, or NULL if many in a row are not. Each
 * choice is a hash of its own, so a full backend's clients spread over all the others.
 */
static struct sched_backend *hash_ring_choose(struct sched_group *group, enum tier tier,
                                              uint64_t client)
{
    if (!group->ring)
        build_ring(group);
    for (uint64_t choice = 0; group->ring_size && choice < RING_CHOICES; choice++) {
        uint64_t hash = hash_mix(client + choice * GOLDEN_RATIO_64);
        struct sched_backend *backend = owner_of(group, hash);

        if (backend->node.position && backend->terms.tier == tier &&
            hash_mix(hash) % 100 < backend->terms.percent)
            return backend;
    }
    return NULL;
}

static struct sched_backend *backend_of(const struct heap_node *node)
{
    return CONTAINER_OF(node, struct sched_backend, node);
}

static bool has_earlier_turn(const struct heap_node *a, const struct heap_node *b)
{
    const struct sched_backend *first = backend_of(a);
    const struct sched_backend *second = backend_of(b);

    return first->turn != second->turn ? first->turn < second->turn
                                       : first->last_pick < second->last_pick;
}

static uint64_t share_of(const struct sched_backend *backend)
{
    return MAX((uint64_t)backend->terms.weight * backend->terms.percent, 1);
}

static uint64_t heap_key_of(const struct sched_backend *backend)
{
    if (backend->group->balance == BALANCE_ROUND_ROBIN)
        return 0;
    if (backend->group->balance == BALANCE_FIRST)
        return backend->terms.position;

    /* Doubles that are not negative sort as their bits do. */
    double load = backend->running / (double)(backend->terms.limit * share_of(backend));
    uint64_t bits;

    memcpy(&bits, &load, sizeof(bits));
    return bits;
}

static uint32_t room_of(const struct sched_backend *backend)
{
    const struct sched_terms *terms = &backend->terms;

    return terms->out ? 0 : terms->limit - MIN(terms->limit, backend->running);
}

/* Every change to a backend goes between account(-1) and account(+1), which keep its group's sums
 * right. */
static void account(struct sched_backend *backend, int sign)
{
    const struct sched_terms *terms = &backend->terms;
    struct sched_group *group = backend->group;
    struct sched_tier *tier = &group->tiers[terms->tier];
    bool withheld = terms->paused && !group->ignores_pauses;
    uint32_t free_slots = withheld || backend->backoff_until ? 0 : room_of(backend);

    if (!terms->out && terms->limit) {
        group->usable += sign;
        tier->eligible += backend->backoff_until ? 0 : sign;
        tier->healthy += backend->failing ? 0 : sign;
        group->slots += terms->tier == TIER_BACKUP ? 0 : (int64_t)sign * terms->limit;
    }
    tier->up += terms->out || (backend->failing && !terms->has_check) ? 0 : sign;
    tier->free_slots += (int64_t)sign * free_slots;
    tier->paused_slots += withheld ? (int64_t)sign * room_of(backend) : 0;
    if (sign > 0 && free_slots)
        heap_put(&tier->available, &backend->node, heap_key_of(backend));
    else if (sign > 0)
        heap_remove(&tier->available, &backend->node);
}

static void count_open_tiers(struct sched_group *group)
{
    group->eligible = group->healthy = 0;
    for (int tier = 0; tier < TIER_COUNT && group_is_open(group, tier, true); tier++) {
        group->eligible += group->tiers[tier].eligible;
        group->healthy += group->tiers[tier].healthy;
    }
}

void group_init(struct sched_group *group)
{
    *group = (struct sched_group){.total_limit = UNLIMITED};
    for (int tier = 0; tier < TIER_COUNT; tier++)
        group->tiers[tier].available.wins_tie = has_earlier_turn;
}

void group_free(struct sched_group *group)
{
    for (int tier = 0; tier < TIER_COUNT; tier++)
        heap_free(&group->tiers[tier].available);
    hash_ring_forget(group);
}

void group_set_balance(struct sched_group *group, enum balance balance)
{
    if (group->balance == balance)
        return;
    group->balance = balance;
    for (struct sched_backend *each = group->members; each; each = each->next)
        group_add_running(each, 0);
}

void group_add(struct sched_group *group, struct sched_backend *backend, uint64_t identity)
{
    *backend = (struct sched_backend){.group = group,
                                      .terms.out = true,
                                      .identity = identity,
                                      .turn = group->clock,
                                      .last_pick = ++group->picks};
    DL_APPEND(group->members, backend);
}

void group_remove(struct sched_backend *backend)
{
    group_set_terms(backend, (struct sched_terms){.out = true});
    group_set_backoff(backend, 0);
    DL_DELETE(backend->group->members, backend);
}

void group_set_terms(struct sched_backend *backend, struct sched_terms terms)
{
    if (terms.weight != backend->terms.weight)
        hash_ring_forget(backend->group);
    account(backend, -1);
    heap_remove(&backend->group->tiers[backend->terms.tier].available, &backend->node);
    backend->terms = terms;
    account(backend, +1);
    count_open_tiers(backend->group);
}

void group_set_failing(struct sched_backend *backend, bool failing)
{
    account(backend, -1);
    backend->failing = failing;
    account(backend, +1);
    count_open_tiers(backend->group);
}

void group_set_backoff(struct sched_backend *backend, uint64_t until)
{
    struct sched_group *group = backend->group;

    account(backend, -1);
    if (backend->backoff_until)
        DL_DELETE2(group->in_backoff, backend, prev_backoff, next_backoff);
    backend->backoff_until = until;
    if (until)
        DL_APPEND2(group->in_backoff, backend, prev_backoff, next_backoff);
    account(backend, +1);
    count_open_tiers(backend->group);
}

void group_end_backoffs(struct sched_group *group, uint64_t now)
{
    while (group->in_backoff && (group->in_backoff->backoff_until <= now || !group->eligible))
        group_set_backoff(group->in_backoff, 0);
}

void group_add_running(struct sched_backend *backend, int change)
{
    if (!backend)
        return;
    account(backend, -1);
    backend->running += change;
    backend->group->running += change;
    account(backend, +1);
}

bool group_is_open(const struct sched_group *group, enum tier tier, bool may_spill)
{
    bool primaries_gone = !group->tiers[TIER_PRIMARY].up;

    if (tier == TIER_SPILL)
        return may_spill || primaries_gone;
    return tier == TIER_PRIMARY || (primaries_gone && !group->tiers[TIER_SPILL].up);
}

static uint64_t count_slots(const struct sched_group *group, bool may_spill, bool after_pauses)
{
    uint64_t slots = 0;

    for (int tier = 0; tier < TIER_COUNT; tier++)
        if (group_is_open(group, tier, may_spill))
            slots += group->tiers[tier].free_slots +
                     (after_pauses ? group->tiers[tier].paused_slots : 0);
    if (group->total_limit == UNLIMITED)
        return slots;
    return MIN(slots, group->total_limit - MIN(group->running, group->total_limit));
}

uint64_t group_free_slots(const struct sched_group *group, bool may_spill)
{
    return count_slots(group, may_spill, false);
}

uint64_t group_slots_after_pauses(const struct sched_group *group, bool may_spill)
{
    return count_slots(group, may_spill, true);
}

static struct sched_backend *choose(struct sched_group *group, uint64_t client, bool may_spill)
{
    for (int tier = 0; group->running < group->total_limit && tier < TIER_COUNT; tier++) {
        const struct heap_node *best = heap_first(&group->tiers[tier].available);

        if (!best || !group_is_open(group, tier, may_spill))
            continue;

        struct sched_backend *own =
            group->balance == BALANCE_SOURCE && group->tiers[tier].available.count > 1
                ? hash_ring_choose(group, tier, client)
                : NULL;

        return own ?: backend_of(best);
    }
    return NULL;
}

struct sched_backend *group_take(struct sched_group *group, uint64_t client, bool may_spill,
                                 uint64_t now)
{
    group_end_backoffs(group, now);

    struct sched_backend *backend = choose(group, client, may_spill);

    if (!backend)
        return NULL;
    /* One that was full or out for a while has no turns to catch up on. */
    group->clock = MAX(group->clock, backend->turn);
    backend->turn = group->clock + STRIDE / share_of(backend);
    backend->last_pick = ++group->picks;
    group_add_running(backend, +1);
    /* An idle backend looks best, so one that is down would draw every new connection. */
    if (backend->failing && group->healthy)
        group_set_backoff(backend, now + SCHED_BACKOFF_MS);
    return backend;
}
