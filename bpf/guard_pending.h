/*
 * Pending connections. A packet that may complete a handshake takes its places first, since nothing
 * can refuse the connection afterwards. If the kernel then ignores the packet, as it does with a
 * forged one, with TCP_DEFER_ACCEPT or with a full backlog, no hook runs. So the CPU's next packet
 * cancels what is still pending there. If that CPU gets no more packets, the others cancel it, but
 * only after a second, because they cannot tell an idle CPU from one that is held up.
 */
#pragma once

#include "guard_places.h"
#include "lib/parse.h"

#define PENDING_STALE_NS (NS_PER_MS / 5)
#define PENDING_EXPIRED_NS (1000 * NS_PER_MS)

ALWAYS_INLINE struct guard_pending *own_entry(void)
{
    return entry_at(&guard_claims, bpf_get_smp_processor_id());
}

ALWAYS_INLINE void pending_publish(struct guard_pending *entry, const struct guard_pending *pending)
{
    entry->tuple = pending->tuple;
    entry->service = pending->service;
    entry->counts_for_client = pending->counts_for_client;
    __sync_lock_test_and_set(&entry->since, pending->since);
}

/* On success the places are the caller's, and `pending` describes them. */
ALWAYS_INLINE bool pending_acquire(struct guard_pending *entry, __u64 since,
                                   struct guard_pending *pending)
{
    *pending = *entry;
    return since && __sync_val_compare_and_swap(&entry->since, since, 0) == since;
}

OUT_OF_LINE void pending_cancel(struct guard_pending *entry, __u64 since)
{
    struct guard_pending pending;

    if (pending_acquire(entry, since, &pending))
        guard_give_back(&pending);
}

ALWAYS_INLINE void pending_cancel_own(void)
{
    struct guard_pending *entry = own_entry();
    __u64 since = entry ? READ_ONCE(entry->since) : 0;

    if (since)
        pending_cancel(entry, since);
}

struct pending_scan {
    struct tuple tuple;
    __u64 now;
    __u32 service;
    __u32 may_free_place;
};

static long scan_entry(__u32 cpu, struct pending_scan *scan)
{
    struct guard_pending *entry = entry_at(&guard_claims, cpu);
    __u64 since = entry ? READ_ONCE(entry->since) : 0;

    if (!since)
        return 0;
    if (entry->service == scan->service &&
        (since + PENDING_STALE_NS < scan->now || tuple_equal(&entry->tuple, &scan->tuple)))
        scan->may_free_place = true;
    if (since + PENDING_EXPIRED_NS < scan->now)
        pending_cancel(entry, since);
    return 0;
}

/* Cancels the expired entries. True if one of this service is stale, and so has probably failed, or
 * is for this very connection. */
ALWAYS_INLINE bool pending_scan_all(__u32 service, const struct tuple *tuple, __u64 now)
{
    struct pending_scan scan = {*tuple, now, service, false};

    bpf_loop(cpu_count, scan_entry, &scan, 0);
    return scan.may_free_place;
}

/* Whether a guard that looks full may have a place for this connection after all. */
ALWAYS_INLINE bool pending_may_free_place(const struct guard *guard, const struct tuple *tuple)
{
    return READ_ONCE(guard->service->places.count.open) != READ_ONCE(guard->state->open) &&
           pending_scan_all(guard->index, tuple, bpf_ktime_get_ns());
}
