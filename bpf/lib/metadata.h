/*
 * The forwarder sees packets before NAT, reassembly and IPsec, and a listener sees them after. A
 * flow can use the kernel lane only if both saw the same tuple, so the forwarder records what it
 * saw of each new client: SYN metadata for the gate, and datagram metadata for the daemon.
 */
#pragma once

#include "lib/parse.h"

#define RECENT_SYNS 64

/* A SYN as tc saw it, for the gate, which runs a moment later on the same CPU. */
struct syn_metadata {
    struct tuple tuple;
    __be32 isn;
    __u32 ifindex;
    __u8 macs[MAC_PAIR_SIZE];
    enum relay_reason relay_reason;
};

/* A driver may pass a batch of packets through tc before the first of them reaches the gate. */
struct recent_syns {
    __u64 count;
    struct syn_metadata at[RECENT_SYNS];
};

MAP(sightings, PERCPU_ARRAY, __u32, struct recent_syns, 1, 0);

ALWAYS_INLINE bool came_by_ipsec(struct __sk_buff *skb)
{
    struct bpf_xfrm_state state;

    return bpf_skb_get_xfrm_state(skb, 0, &state, sizeof(state), 0) == 0;
}

/* Whether the host has a socket for this very tuple, which for a new SYN means TIME_WAIT. */
ALWAYS_INLINE bool tuple_has_socket(struct __sk_buff *skb, const struct packet *packet)
{
    __u32 state = socket_state(skb, &packet->tuple, packet->ipv6);

    return state && state != BPF_TCP_LISTEN;
}

OUT_OF_LINE void syn_metadata_record(struct __sk_buff *skb, const struct packet *packet)
{
    struct recent_syns *recent = entry_at(&sightings, 0);

    if (!recent)
        return;

    struct syn_metadata *metadata = &recent->at[recent->count++ % RECENT_SYNS];

    metadata->tuple = packet->tuple;
    metadata->isn = packet->tcp.seq;
    metadata->ifindex = skb->ifindex;
    if (packet->ip_offset == ETH_HLEN)
        bpf_skb_load_bytes(skb, 0, metadata->macs, sizeof(metadata->macs));
    else
        __builtin_memset(metadata->macs, 0, sizeof(metadata->macs));
    if (came_by_ipsec(skb))
        metadata->relay_reason = RELAY_REASON_IPSEC;
    else /* Dropping a SYN that reuses TIME_WAIT makes some kernels' next ISN predictable. */
        metadata->relay_reason =
            tuple_has_socket(skb, packet) ? RELAY_REASON_TIME_WAIT : NO_RELAY_REASON;
}

OUT_OF_LINE const struct syn_metadata *syn_metadata_find(const struct tuple *tuple, __be32 isn)
{
    const struct recent_syns *recent = entry_at(&sightings, 0);

    for (__u32 age = 1; recent && age <= RECENT_SYNS; age++) {
        const struct syn_metadata *metadata = &recent->at[(recent->count - age) % RECENT_SYNS];

        if (metadata->isn == isn)
            return tuple_equal(&metadata->tuple, tuple) ? metadata : NULL;
    }
    return NULL;
}

/*
 * Datagram metadata is in a set-associative cache that evicts the oldest entry of a set. A full LRU
 * map would evict new entries before used ones. If two CPUs write one entry at once, a session may
 * go by relay, and nothing worse.
 */
#define DATAGRAM_CACHE_SETS 4096
#define DATAGRAM_CACHE_WAYS 4

struct datagram_cache_entry {
    __u64 tag;
    __u32 seen;
    struct datagram_metadata metadata;
};

struct datagram_cache_set {
    struct datagram_cache_entry at[DATAGRAM_CACHE_WAYS];
};

MAP(glimpses, ARRAY, __u32, struct datagram_cache_set, DATAGRAM_CACHE_SETS, 0);

ALWAYS_INLINE __u64 datagram_cache_tag(const struct tuple *client)
{
    const struct conductor_state *state = entry_at(&conductor, 0);
    const __u32 *words = (const __u32 *)client;
    __u64 tag = state ? state->cookie : 0;

    for (__u32 i = 0; i < sizeof(*client) / sizeof(*words); i++) {
        tag = (tag ^ words[i]) * 0x9e3779b97f4a7c15;
        tag ^= tag >> 32;
    }
    return tag;
}

/* The entry with that tag, or else the one to replace. */
ALWAYS_INLINE struct datagram_cache_entry *datagram_cache_entry_for(__u64 tag, __u32 now)
{
    struct datagram_cache_set *set = entry_at(&glimpses, tag % DATAGRAM_CACHE_SETS);
    __u32 oldest = 0;
    __u32 age = 0;

    if (!set)
        return NULL;
    for (__u32 way = 0; way < DATAGRAM_CACHE_WAYS; way++) {
        if (set->at[way].tag == tag)
            return &set->at[way];
        if (now - set->at[way].seen >= age) {
            age = now - set->at[way].seen;
            oldest = way;
        }
    }
    return &set->at[oldest];
}

OUT_OF_LINE struct datagram_metadata *datagram_metadata_find(const struct tuple *client)
{
    __u64 tag = datagram_cache_tag(client);
    struct datagram_cache_entry *entry = datagram_cache_entry_for(tag, 0);

    return entry && entry->tag == tag ? &entry->metadata : NULL;
}

ALWAYS_INLINE __u32 datagram_count(const struct __sk_buff *skb)
{
    return skb->gso_size && skb->gso_segs ? skb->gso_segs : 1;
}

/* Shows the daemon that this tuple reaches tc as it reaches the listener. */
OUT_OF_LINE void datagram_metadata_record(struct __sk_buff *skb, const struct packet *packet)
{
    __u64 tag = datagram_cache_tag(&packet->tuple);
    __u32 now = coarse_ticks();
    struct datagram_cache_entry *entry = datagram_cache_entry_for(tag, now);

    if (!entry)
        return;
    if (entry->tag != tag)
        *entry = (struct datagram_cache_entry){.tag = tag};
    entry->seen = now;
    entry->metadata.ifindex = skb->ifindex;
    entry->metadata.ip_first_word = packet->ip.v6.first_word;
    entry->metadata.ttl = ip_ttl(&packet->ip, packet->ipv6);
    entry->metadata.relay_reason = came_by_ipsec(skb) ? RELAY_REASON_IPSEC : NO_RELAY_REASON;
    __sync_fetch_and_add(&entry->metadata.datagrams, datagram_count(skb));
}
