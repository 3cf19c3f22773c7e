/* The connections that guards count, by the cookie of the server's socket. */
#pragma once

#include "guard_places.h"

ALWAYS_INLINE __u64 guard_client_tag(const struct tuple *tuple)
{
    return (__u64)tuple->remote_port << 32 | tuple->remote.word[3];
}

ALWAYS_INLINE void raise_peak(struct guard_state *state, __u32 open)
{
    for (int tries = 0; tries < COUNT_TRIES; tries++) {
        __u32 peak = READ_ONCE(state->peak);

        if (peak >= open || __sync_val_compare_and_swap(&state->peak, peak, open) == peak)
            return;
    }
}

/* Counts it toward MaxPerClient, whatever the limit. */
VERIFIED_ONCE(int socket_count_client(__u64 cookie))
{
    struct guard_connection *connection = bpf_map_lookup_elem(&guard_sockets, &cookie);
    const __u64 owner = cookie << 1;

    if (!connection || READ_ONCE(connection->owner) != owner)
        return 0;

    struct address client = connection->tuple.remote;
    __u32 service = connection->service;

    if (client_take(service, &client, UNLIMITED, GUARD_STEP) == TAKE_DONE &&
        __sync_val_compare_and_swap(&connection->owner, owner, owner | GUARD_COUNTS_FOR_CLIENT) !=
            owner)
        client_release(service, &client, GUARD_STEP);
    return 0;
}

/* Makes the pending connection's places the socket's, or else gives them back. */
ALWAYS_INLINE bool socket_track(const struct guard *guard, __u64 cookie,
                                const struct guard_pending *pending, __u32 bound_ifindex)
{
    struct guard_connection connection = {cookie << 1 | pending->counts_for_client, pending->since,
                                          pending->tuple, pending->service, bound_ifindex};

    if (bpf_map_update_elem(&guard_sockets, &cookie, &connection, BPF_NOEXIST)) {
        guard_give_back(pending);
        return false;
    }
    if (!pending->counts_for_client && READ_ONCE(guard->service->max_per_client) != UNLIMITED)
        socket_count_client(cookie);
    raise_peak(guard->state, __sync_fetch_and_add(&guard->state->open, 1) + 1);
    return true;
}

ALWAYS_INLINE bool socket_acquire(struct guard_connection *connection, __u64 owner)
{
    return __sync_val_compare_and_swap(&connection->owner, owner, 0) == owner;
}

/* Does nothing for a socket that is not counted. */
OUT_OF_LINE void socket_release(__u64 cookie)
{
    struct guard_connection *connection = bpf_map_lookup_elem(&guard_sockets, &cookie);

    if (!connection)
        return;

    /* The flag is only ever set, so in this order one of the two swaps finds it. */
    bool counts_for_client = !socket_acquire(connection, cookie << 1);

    if (counts_for_client && !socket_acquire(connection, cookie << 1 | GUARD_COUNTS_FOR_CLIENT))
        return;

    struct guard_pending pending = {.tuple = connection->tuple,
                                    .service = connection->service,
                                    .counts_for_client = counts_for_client};
    struct guard_state *state = entry_at(&guard_states, pending.service);

    bpf_map_delete_elem(&guard_sockets, &cookie);
    if (state)
        __sync_fetch_and_add(&state->open, -1);
    guard_give_back(&pending);
}
