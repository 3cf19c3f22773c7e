#include "sched/hash_ring.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"

/* For the heaviest backend. Shares then differ by about a tenth. */
#define POINTS 128
#define CHOICES 64

void hash_ring_forget(struct sched_group *group)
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

static void build(struct sched_group *group)
{
    uint32_t heaviest = 1;
    size_t members = 0;

    for (const struct sched_backend *each = group->members; each; each = each->next, members++)
        heaviest = MAX(heaviest, each->terms.weight);
    group->ring = must_resize(NULL, members * POINTS, sizeof(*group->ring));
    for (struct sched_backend *each = group->members; each; each = each->next)
        for (uint64_t i = 0; i < howmany(POINTS * each->terms.weight, heaviest); i++)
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

/* Each choice is a hash of its own, so a full backend's clients spread over all the others. */
struct sched_backend *hash_ring_choose(struct sched_group *group, enum tier tier, uint64_t client)
{
    if (!group->ring)
        build(group);
    for (uint64_t choice = 0; group->ring_size && choice < CHOICES; choice++) {
        uint64_t hash = hash_mix(client + choice * GOLDEN_RATIO_64);
        struct sched_backend *backend = owner_of(group, hash);

        if (backend->node.position && backend->terms.tier == tier &&
            hash_mix(hash) % 100 < backend->terms.percent)
            return backend;
    }
    return NULL;
}
