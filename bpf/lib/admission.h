/*
 * Whether a new client is within its limits, and the counts behind MaxPerClient. A connection
 * counts for its client only once its handshake completes, so forged SYNs cost the real owner
 * nothing.
 */
#pragma once

#include "lib/maps.h"

/* Marks an empty count that is about to be deleted. It is at every limit, so nobody adds to it. */
#define CLIENT_RETIRED count_step(UNLIMITED, 0)

ALWAYS_INLINE bool client_is_full(__u32 service, const struct address *client, __u32 limit)
{
    struct client_key key = client_key_for(service, client);
    const struct count *count = bpf_map_lookup_elem(&clients, &key);
    __u32 open = count ? READ_ONCE(count->open) : 0;

    return (open == UNLIMITED ? 0 : open) >= limit;
}

OUT_OF_LINE enum take client_take(__u32 service, const struct address *client, __u32 limit,
                                  __u64 step)
{
    struct client_key key = client_key_for(service, client);

    if (limit == 0)
        return TAKE_FULL;
    if (bpf_map_update_elem(&clients, &key, &step, BPF_NOEXIST) == 0)
        return TAKE_DONE;

    struct count *count = bpf_map_lookup_elem(&clients, &key);

    if (!count)
        return TAKE_CONTENDED;

    enum take take = count_take(count, limit, step);

    return take == TAKE_FULL && READ_ONCE(count->open) == UNLIMITED ? TAKE_CONTENDED : take;
}

ALWAYS_INLINE void client_retire_if_empty(const struct client_key *key, struct count *count)
{
    if (__sync_val_compare_and_swap((count_word *)count, 0, CLIENT_RETIRED) == 0)
        bpf_map_delete_elem(&clients, key);
}

OUT_OF_LINE void client_release(__u32 service, const struct address *client, __u64 step)
{
    struct client_key key = client_key_for(service, client);
    struct count *count = bpf_map_lookup_elem(&clients, &key);

    if (!count)
        return;
    count_add(count, -step);
    client_retire_if_empty(&key, count);
}

ALWAYS_INLINE bool is_denied(const struct service_state *service, const struct address *client)
{
    /* A lookup misses only if a reload has replaced the set meanwhile. */
    for (int tries = 0; tries < 2; tries++) {
        __u32 set = READ_ONCE(service->access_set);

        if (!set)
            return false;

        struct access_key key = access_key_for(set, client, sizeof(*client) * 8);
        const enum access_verdict *verdict = bpf_map_lookup_elem(&access_rules, &key);

        if (verdict)
            return *verdict == ACCESS_DENY;
    }
    return true;
}

ALWAYS_INLINE enum refusal judge(__u32 index, const struct service_state *service,
                                 const struct address *client)
{
    const struct conductor_state *all = entry_at(&conductor, 0);
    __u32 per_client = READ_ONCE(service->max_per_client);

    if (is_denied(service, client))
        return REFUSAL_DENIED;
    if (per_client != UNLIMITED && client_is_full(index, client, per_client))
        return REFUSAL_CLIENT_FULL;
    /* In a flood the places may be held by forged SYNs, which a proven client displaces. */
    if (service->relay_reason == RELAY_REASON_FLOOD)
        return ADMITTED;
    return all ? places_judge(&service->places, &all->places) : ADMITTED;
}

ALWAYS_INLINE void count_refusal(struct service_state *service, enum refusal refusal)
{
    __sync_fetch_and_add(&service->refused[refusal % REFUSAL_SLOTS], 1);
}
