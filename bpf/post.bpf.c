/*
 * Sends the daemon's small packets in one system call. The kernel then takes them all through each
 * stage together, where a socket would take each through every stage in turn.
 */
#include "maps.h"

VERIFIED_ONCE(int post_letter(struct __sk_buff *skb, __u32 index))
{
    const struct tx_frame *letter = entry_at(&tx_batch, index);

    if (!letter)
        return -1;

    /* Linux 6.1 learns nothing from a comparison with 0. */
    __u64 last = letter->size - 1;

    barrier_var(last);
    if (last >= sizeof(letter->frame) ||
        (skb->len != last + 1 && bpf_skb_change_tail(skb, last + 1, 0)) ||
        bpf_skb_store_bytes(skb, 0, letter->frame, last + 1, 0))
        return -1;
    skb->mark = letter->mark;
    return (int)bpf_clone_redirect(skb, LOOPBACK_IFINDEX, 0);
}

/* It is attached nowhere. The daemon runs it on a blank frame, with the count in cb[0]. */
SEC("tc")
int penstock_post(struct __sk_buff *skb);
int penstock_post(struct __sk_buff *skb)
{
    __u32 count = skb->cb[0];

    for (__u32 index = 0; index < INJECT_BATCH && index < count; index++)
        post_letter(skb, index);
    return 0;
}
