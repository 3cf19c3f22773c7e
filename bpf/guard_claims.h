/*
 * Claims. A packet that may complete a handshake takes its places first, since nothing can refuse
 * the connection afterwards. No hook runs if the kernel then ignores the packet, as it does with a
 * forged one, with TCP_DEFER_ACCEPT or with a full backlog. The CPU's next packet withdraws such a
 * claim. A CPU that falls silent leaves it to the others, which cannot tell that CPU from one that
 * is held up, and so are patient.
 */
#pragma once

#include "guard_places.h"
#include "lib/parse.h"

#define CLAIM_DOUBTFUL_NS (NS_PER_MS / 5)
#define CLAIM_EXPIRED_NS (1000 * NS_PER_MS)

ALWAYS_INLINE struct guard_claim *own_claim(void)
{
    return entry_at(&guard_claims, bpf_get_smp_processor_id());
}

ALWAYS_INLINE void claim_publish(struct guard_claim *slot, const struct guard_claim *claim)
{
    slot->tuple = claim->tuple;
    slot->service = claim->service;
    slot->counts_for_client = claim->counts_for_client;
    __sync_lock_test_and_set(&slot->since, claim->since);
}

/* On success the places are the caller's, and `claim` describes them. */
ALWAYS_INLINE bool claim_seize(struct guard_claim *slot, __u64 since, struct guard_claim *claim)
{
    *claim = *slot;
    return since && __sync_val_compare_and_swap(&slot->since, since, 0) == since;
}

OUT_OF_LINE void claim_withdraw(struct guard_claim *slot, __u64 since)
{
    struct guard_claim claim;

    if (claim_seize(slot, since, &claim))
        guard_give_back(&claim);
}

ALWAYS_INLINE void claim_withdraw_own(void)
{
    struct guard_claim *slot = own_claim();
    __u64 since = slot ? READ_ONCE(slot->since) : 0;

    if (since)
        claim_withdraw(slot, since);
}

struct claims_review {
    struct tuple tuple;
    __u64 now;
    __u32 service;
    __u32 in_doubt;
};

static long review_claim(__u32 cpu, struct claims_review *review)
{
    struct guard_claim *slot = entry_at(&guard_claims, cpu);
    __u64 since = slot ? READ_ONCE(slot->since) : 0;

    if (!since)
        return 0;
    if (slot->service == review->service &&
        (since + CLAIM_DOUBTFUL_NS < review->now || tuple_equal(&slot->tuple, &review->tuple)))
        review->in_doubt = true;
    if (since + CLAIM_EXPIRED_NS < review->now)
        claim_withdraw(slot, since);
    return 0;
}

/* Withdraws the expired claims. True if one of the service has come to nothing, as it seems, or is
 * for this very connection. */
ALWAYS_INLINE bool claims_review(__u32 service, const struct tuple *tuple, __u64 now)
{
    struct claims_review review = {*tuple, now, service, false};

    bpf_loop(cpu_count, review_claim, &review, 0);
    return review.in_doubt;
}

/* Whether a guard that looks full may have a place for this connection after all. */
ALWAYS_INLINE bool claims_cast_doubt(const struct guard *guard, const struct tuple *tuple)
{
    return READ_ONCE(guard->service->places.count.open) != READ_ONCE(guard->state->open) &&
           claims_review(guard->index, tuple, bpf_ktime_get_ns());
}
