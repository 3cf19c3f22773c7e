/* Consistent hashing: a client keeps its backend while others come and go. */
#pragma once

#include "sched/group.h"

/* The client's first choice that is available in the tier, or NULL if many in a row are not. */
struct sched_backend *hash_ring_choose(struct sched_group *group, enum tier tier, uint64_t client);
/* Call when the members or their weights change. */
void hash_ring_forget(struct sched_group *group);
