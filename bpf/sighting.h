/*
 * The forwarder sees packets before NAT, reassembly and IPsec, and the gate sees them after. A flow
 * can run in the kernel only if both saw the same SYN, so the first leaves a note for the second.
 */
#pragma once

#include "packet.h"

/* Whether the host holds a socket for this very tuple, which for a new SYN means TIME_WAIT. */
ALWAYS_INLINE bool tuple_has_socket(struct __sk_buff *skb, const struct packet *packet)
{
    const struct tuple *tuple = &packet->tuple;
    struct bpf_sock_tuple key;
    struct bpf_sock *socket;

    if (packet->ipv6) {
        __builtin_memcpy(&key.ipv6, tuple, sizeof(key.ipv6));
        socket = bpf_skc_lookup_tcp(skb, &key, sizeof(key.ipv6), BPF_F_CURRENT_NETNS, 0);
    } else {
        key.ipv4.saddr = tuple->remote.word[3];
        key.ipv4.daddr = tuple->local.word[3];
        key.ipv4.sport = tuple->remote_port;
        key.ipv4.dport = tuple->local_port;
        socket = bpf_skc_lookup_tcp(skb, &key, sizeof(key.ipv4), BPF_F_CURRENT_NETNS, 0);
    }
    if (!socket)
        return false;

    bool exact = socket->state != BPF_TCP_LISTEN;

    bpf_sk_release(socket);
    return exact;
}

OUT_OF_LINE void sighting_record(struct __sk_buff *skb, const struct packet *packet)
{
    struct recent_syns *recent = entry_at(&sightings, 0);
    struct bpf_xfrm_state decrypted_by;

    if (!recent)
        return;

    struct sighting *sighting = &recent->at[recent->count++ % SIGHTINGS];

    sighting->tuple = packet->tuple;
    sighting->isn = packet->tcp.seq;
    sighting->ifindex = skb->ifindex;
    if (packet->ip_offset == ETH_HLEN)
        bpf_skb_load_bytes(skb, 0, sighting->macs, sizeof(sighting->macs));
    else
        __builtin_memset(sighting->macs, 0, sizeof(sighting->macs));
    if (bpf_skb_get_xfrm_state(skb, 0, &decrypted_by, sizeof(decrypted_by), 0) == 0)
        sighting->relay_reason = RELAY_REASON_IPSEC;
    else /* Dropping a SYN that reuses TIME_WAIT makes some kernels' next ISN predictable. */
        sighting->relay_reason =
            tuple_has_socket(skb, packet) ? RELAY_REASON_TIME_WAIT : NO_RELAY_REASON;
}

OUT_OF_LINE const struct sighting *sighting_find(const struct tuple *tuple, __be32 isn)
{
    const struct recent_syns *recent = entry_at(&sightings, 0);

    for (__u32 age = 1; recent && age <= SIGHTINGS; age++) {
        const struct sighting *sighting = &recent->at[(recent->count - age) % SIGHTINGS];

        if (sighting->isn == isn)
            return tuple_equal(&sighting->tuple, tuple) ? sighting : NULL;
    }
    return NULL;
}
