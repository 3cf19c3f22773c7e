/* Whether a new client may come in, without taking anything. */
#pragma once

#include "clients.h"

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
