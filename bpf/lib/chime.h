/*
 * The ring wakes the daemon by an interrupt, which is dear in a virtual machine. So the daemon may
 * invite a chime: a copy of the next SYN, which reaches its packet socket just after the gate has
 * run. While one is under way, reports leave the waking to it.
 */
#pragma once

#include "lib/parse.h"
#include "lib/report.h"

#define ETHERTYPE_OFFSET __builtin_offsetof(struct ethhdr, h_proto)

ALWAYS_INLINE void set_ethertype(struct __sk_buff *skb, __be16 type)
{
    bpf_skb_store_bytes(skb, ETHERTYPE_OFFSET, &type, sizeof(type), 0);
}

/* Returns the bell if there are reports. Any that come later see that no chime is under way. */
ALWAYS_INLINE struct doorbell *chime_end(void)
{
    enum chime *state = entry_at(&chime, 0);

    return state &&
                   __sync_val_compare_and_swap(state, CHIME_UNDER_WAY, CHIME_NONE) ==
                       CHIME_UNDER_WAY &&
                   reports_backlog()
               ? entry_at(&doorbell, 0)
               : NULL;
}

OUT_OF_LINE void chime_if_invited(struct __sk_buff *skb)
{
    enum chime *state = entry_at(&chime, 0);

    if (!state || READ_ONCE(*state) != CHIME_INVITED ||
        __sync_val_compare_and_swap(state, CHIME_INVITED, CHIME_UNDER_WAY) != CHIME_INVITED)
        return;
    set_ethertype(skb, bpf_htons(CHIME_ETHERTYPE));

    struct doorbell *bell =
        bpf_clone_redirect(skb, LOOPBACK_IFINDEX, BPF_F_INGRESS) ? chime_end() : NULL;

    set_ethertype(skb, (__be16)skb->protocol);
    if (bell)
        wake_daemon(bell);
}
