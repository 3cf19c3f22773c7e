/*
 * What tc has lately seen of clients without a session. An LRU map evicts new entries too soon when
 * it is full of used ones, so these are small sets in which the oldest gives way. Two CPUs that
 * write one entry at once can cost a session the kernel lane, and nothing more.
 */
#pragma once

#include "maps.h"

#define GLIMPSE_SETS 4096
#define GLIMPSE_WAYS 4

struct glimpse_entry {
    __u64 tag;
    __u32 seen;
    struct datagram_metadata metadata;
};

struct glimpse_set {
    struct glimpse_entry at[GLIMPSE_WAYS];
};

MAP(glimpses, ARRAY, __u32, struct glimpse_set, GLIMPSE_SETS, 0);

ALWAYS_INLINE __u64 glimpse_tag(const struct tuple *client)
{
    const struct conductor_state *state = entry_at(&conductor, 0);
    const __u32 *words = (const __u32 *)client;
    __u64 tag = state ? state->cookie : 0;

    for (__u32 i = 0; i < sizeof(*client) / sizeof(*words); i++) {
        tag = (tag ^ words[i]) * 0x9e3779b97f4a7c15;
        tag ^= tag >> 32;
    }
    return tag;
}

/* The entry with that tag, or else the one to replace. */
ALWAYS_INLINE struct glimpse_entry *glimpse_entry_for(__u64 tag, __u32 now)
{
    struct glimpse_set *set = entry_at(&glimpses, tag % GLIMPSE_SETS);
    __u32 oldest = 0;
    __u32 age = 0;

    if (!set)
        return NULL;
    for (__u32 route = 0; route < GLIMPSE_WAYS; route++) {
        if (set->at[route].tag == tag)
            return &set->at[route];
        if (now - set->at[route].seen >= age) {
            age = now - set->at[route].seen;
            oldest = route;
        }
    }
    return &set->at[oldest];
}

OUT_OF_LINE struct datagram_metadata *glimpse_find(const struct tuple *client)
{
    __u64 tag = glimpse_tag(client);
    struct glimpse_entry *entry = glimpse_entry_for(tag, 0);

    return entry && entry->tag == tag ? &entry->metadata : NULL;
}
