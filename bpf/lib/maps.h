/* The maps. Every object defines them weakly, and the linker keeps one of each. */
#pragma once

#include <linux/bpf.h>
#include <linux/in.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include <penstock/closing.h>
#include <penstock/messages.h>

#define MAP(name, map_type, key_type, value_type, entries, flags)                                  \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_##map_type);                                                     \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
        __uint(max_entries, entries);                                                              \
        __uint(map_flags, flags);                                                                  \
    } name __weak SEC(".maps") // NOLINT(bugprone-macro-parentheses)

/* A call chain has 512 bytes of stack. A separate frame counts only in the chains that call it. */
#define OUT_OF_LINE static __noinline __attribute__((unused))

/*
 * The verifier checks a global function once, and a static one for every path through its callers.
 * In return, any pointer but the context counts as possibly NULL. On Linux 6.1, what it points to
 * must be initialised, and cannot be a map's key.
 */
#define VERIFIED_ONCE(declaration)                                                                 \
    declaration;                                                                                   \
    __noinline declaration

/* An entry point. The prototype is for -Wmissing-prototypes. */
#define PROGRAM(section, declaration)                                                              \
    declaration;                                                                                   \
    SEC(section) declaration

#define SIZED_BY_DAEMON 1
#define RING_SIZE (4 << 20)
#define FRAGMENTED_PACKETS 1024

/* Where a datagram's fragments go. Without a hop, to the host. */
struct datagram_route {
    struct tuple to;
    __u32 hop;
    __u32 fragment_id;
    __u32 saved_at;
    __u32 out_of_order;
};

MAP(conductor, ARRAY, __u32, struct conductor_state, 1, BPF_F_MMAPABLE);
MAP(services, ARRAY, __u32, struct service_state, SERVICES_MAX, BPF_F_MMAPABLE);
MAP(hops, ARRAY, __u32, struct next_hop, HOPS_MAX, BPF_F_MMAPABLE);
MAP(ports, ARRAY, __u32, struct port_roles, 1, BPF_F_MMAPABLE);
MAP(doorbell, ARRAY, __u32, struct doorbell, 1, BPF_F_MMAPABLE);
MAP(commands, ARRAY, __u32, struct flow_command, QUEUED_COMMANDS_MAX + 1, BPF_F_MMAPABLE);
MAP(tx_batch, ARRAY, __u32, struct tx_frame, INJECT_BATCH, BPF_F_MMAPABLE);
MAP(chime, ARRAY, __u32, enum chime, 1, BPF_F_MMAPABLE);
MAP(flows, HASH, struct tuple, struct flow, SIZED_BY_DAEMON, BPF_F_NO_PREALLOC);
MAP(returns, HASH, struct tuple, struct return_path, SIZED_BY_DAEMON, BPF_F_NO_PREALLOC);
MAP(sessions, HASH, struct tuple, struct flow, SIZED_BY_DAEMON, BPF_F_NO_PREALLOC);
MAP(session_returns, HASH, struct tuple, struct return_path, SIZED_BY_DAEMON, BPF_F_NO_PREALLOC);
MAP(clients, HASH, struct client_key, struct count, SIZED_BY_DAEMON, BPF_F_NO_PREALLOC);
MAP(closing, HASH, struct closing_key, struct closing_slot, CLOSING_SLOTS_MAX, BPF_F_NO_PREALLOC);
MAP(listeners, HASH, struct endpoint, struct listener_state, SOCKETS_MAX, BPF_F_NO_PREALLOC);
MAP(sockets, REUSEPORT_SOCKARRAY, __u32, __u64, SOCKETS_MAX, 0);
MAP(access_rules, LPM_TRIE, struct access_key, enum access_verdict, ACCESS_RULES_MAX,
    BPF_F_NO_PREALLOC);
/* For UDP's fragments and for TCP's. The keys have the IP identification in place of the ports. */
MAP(trails, LRU_HASH, struct tuple, struct datagram_route, FRAGMENTED_PACKETS, 0);
MAP(fragments, LRU_HASH, struct tuple, struct tcp_header, FRAGMENTED_PACKETS, 0);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, RING_SIZE);
} reports __weak SEC(".maps");

ALWAYS_INLINE void *entry_at(void *array, __u32 index)
{
    return bpf_map_lookup_elem(array, &index);
}

ALWAYS_INLINE void *flows_for(const struct tuple *tuple)
{
    return tuple->protocol == IPPROTO_UDP ? (void *)&sessions : (void *)&flows;
}

ALWAYS_INLINE void *returns_for(const struct tuple *tuple)
{
    return tuple->protocol == IPPROTO_UDP ? (void *)&session_returns : (void *)&returns;
}
