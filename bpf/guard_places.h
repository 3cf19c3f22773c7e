/* Taking and giving back the places of guarded connections, none of which needs the daemon. */
#pragma once

#include "guard_maps.h"
#include "lib/admission.h"

#define GUARD_STEP count_step(1, 1)

/* Verdicts beside those of enum refusal. Neither has a counter. */
#define VERDICT_DRAINING (ADMITTED + 1)
#define VERDICT_CONTENDED (ADMITTED + 2)

/* What guard_take() would say, without taking anything. */
ALWAYS_INLINE __u32 guard_check(const struct guard *guard, const struct address *client)
{
    if (READ_ONCE(guard->service->draining))
        return VERDICT_DRAINING;

    enum refusal refusal = judge(guard->index, guard->service, client);

    if (refusal == ADMITTED && READ_ONCE(guard->all->places.count.forwarded) >= max_flows)
        return REFUSAL_TABLE_FULL;
    return refusal;
}

/* Whether a place that is given back could change the verdict. */
ALWAYS_INLINE bool verdict_is_full(__u32 verdict)
{
    return verdict < ADMITTED && verdict != REFUSAL_DENIED;
}

/* Takes all of the places or none. */
VERIFIED_ONCE(__u32 guard_take(struct guard_pending *pending))
{
    struct guard guard;
    enum refusal refusal = REFUSAL_CLIENT_FULL;

    if (!pending || !guard_at(pending->service, &guard))
        return VERDICT_CONTENDED;

    const struct address *client = &pending->tuple.remote;
    __u32 per_client = READ_ONCE(guard.service->max_per_client);
    enum take take = TAKE_DONE;

    if (per_client != UNLIMITED)
        take = client_take(guard.index, client, per_client, GUARD_STEP);
    pending->counts_for_client = per_client != UNLIMITED && take == TAKE_DONE;
    if (take == TAKE_DONE)
        take = places_take_step(&guard.service->places, &guard.all->places, GUARD_STEP, &refusal);
    if (take == TAKE_DONE)
        return ADMITTED;
    if (pending->counts_for_client)
        client_release(guard.index, client, GUARD_STEP);
    pending->counts_for_client = false;
    return take == TAKE_FULL ? refusal : VERDICT_CONTENDED;
}

/* Ignores the limits, for a connection that exists already. */
ALWAYS_INLINE void guard_take_anyway(const struct guard *guard)
{
    struct places *places = &guard->service->places;
    union count_bits before = {.word =
                                   __sync_fetch_and_add((count_word *)&places->count, GUARD_STEP)};

    count_add(&guard->all->places.count, GUARD_STEP);
    if (before.count.open < (__u32)READ_ONCE(places->reserved))
        __sync_fetch_and_add(&guard->all->places.reserved, -1);
}

OUT_OF_LINE void guard_give_back(const struct guard_pending *pending)
{
    struct guard guard;

    if (!guard_at(pending->service, &guard))
        return;
    if (pending->counts_for_client)
        client_release(guard.index, &pending->tuple.remote, GUARD_STEP);
    places_release(&guard.service->places, &guard.all->places, GUARD_STEP);
}
