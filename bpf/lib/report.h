/* Events for the daemon, in the ring buffer. `doorbell` says whether it needs waking. */
#pragma once

#include "lib/maps.h"

ALWAYS_INLINE __u64 reports_backlog(void)
{
    return bpf_ringbuf_query(&reports, BPF_RB_AVAIL_DATA);
}

/* True for the one caller that is to wake the daemon. */
ALWAYS_INLINE bool doorbell_take_wakeup(struct doorbell *bell)
{
    return __sync_lock_test_and_set(&bell->wake, WAKE_NEVER) != WAKE_NEVER;
}

ALWAYS_INLINE void wake_daemon(struct doorbell *bell)
{
    /* Only a record can wake the reader, so this one is reserved and discarded. */
    void *empty = doorbell_take_wakeup(bell) ? bpf_ringbuf_reserve(&reports, 1, 0) : NULL;

    if (empty)
        bpf_ringbuf_discard(empty, BPF_RB_FORCE_WAKEUP);
}

/* A wake-up costs more than forwarding a whole connection, so it is sent only when asked for. */
ALWAYS_INLINE void report_submit(struct report *report, enum wake needed)
{
    struct doorbell *bell = entry_at(&doorbell, 0);

    /* The submit is a full barrier: either the daemon sees the record, or we see it asleep. */
    bpf_ringbuf_submit(report, BPF_RB_NO_WAKEUP);
    if (!bell)
        return;

    enum wake wake = READ_ONCE(bell->wake);

    if (wake == WAKE_NEVER || (wake < needed && reports_backlog() < RING_SIZE / 16))
        return;

    const enum chime *state = entry_at(&chime, 0);

    if (!state || READ_ONCE(*state) != CHIME_UNDER_WAY)
        wake_daemon(bell);
}

/* A report that does not fit is counted as lost, which makes the daemon read the maps instead. */
ALWAYS_INLINE struct report *report_begin(enum report_kind kind, const struct tuple *tuple,
                                          __u32 ticket, __u32 generation)
{
    struct report *report = bpf_ringbuf_reserve(&reports, sizeof(*report), 0);

    if (!report) {
        struct doorbell *bell = entry_at(&doorbell, 0);

        if (bell)
            __sync_fetch_and_add(&bell->reports_lost, 1);
        return NULL;
    }
    report->kind = kind;
    report->ticket = ticket;
    report->generation = generation;
    report->tuple = *tuple;
    return report;
}

OUT_OF_LINE void report_flow(enum report_kind kind, const struct tuple *client,
                             const struct flow *flow)
{
    struct report *report = report_begin(kind, client, flow->plan.ticket, flow->generation);

    if (!report)
        return;
    report->flow = *flow;
    /* A plain close has freed its place already, and its slot matters only to a waiter. */
    report_submit(report, kind > REPORT_CLOSED           ? WAKE_NEEDLESS
                          : flow->state == FLOW_FINISHED ? WAKE_ALWAYS
                                                         : WAKE_URGENT);
}

OUT_OF_LINE void report_answer(const struct tuple *back, const struct return_path *path,
                               const struct answer *answer)
{
    struct report *report = report_begin(REPORT_ANSWER, back, path->ticket, path->generation);

    if (!report)
        return;
    report->answer = *answer;
    report_submit(report, WAKE_URGENT);
}
