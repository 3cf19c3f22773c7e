/* The maps of the guards, and finding the guard of a connection. */
#pragma once

#include <penstock/guard.h>

#include "lib/maps.h"

#define RECENT_REFUSALS 16384
#define RESETS_SIZE (1 << 20)

struct recent_refusal {
    __u64 at;
    __u64 ack; /* of a handshake that the daemon is to reset, or NO_ACK plus the CPU */
};

#define NO_ACK (1ULL << 32)

MAP(guard_host, ARRAY, __u32, struct guard_host, 1, BPF_F_MMAPABLE);
MAP(guard_states, ARRAY, __u32, struct guard_state, SERVICES_MAX, BPF_F_MMAPABLE);
/* Pending connections, by CPU. Mappable only so that it starts on a cache line. */
MAP(guard_claims, ARRAY, __u32, struct guard_pending, SIZED_BY_DAEMON, BPF_F_MMAPABLE);
MAP(guard_addresses, HASH, struct endpoint, __u32, SOCKETS_MAX, BPF_F_NO_PREALLOC);
MAP(guard_sockets, HASH, __u64, struct guard_connection, SIZED_BY_DAEMON, BPF_F_NO_PREALLOC);
/* The cookies of this network namespace's listeners on guarded ports. A cgroup spans namespaces,
 * and before Linux 6.15 its ingress program cannot ask which one a packet is in. */
MAP(guard_listeners, HASH, __u64, __u32, GUARD_LISTENERS_MAX, BPF_F_NO_PREALLOC);
MAP(guard_refusals, LRU_HASH, struct tuple, struct recent_refusal, RECENT_REFUSALS, 0);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, RESETS_SIZE);
} guard_resets SEC(".maps");

const volatile __u32 cpu_count;
const volatile __u32 max_flows;

struct guard {
    struct guard_state *state;
    struct service_state *service;
    struct conductor_state *all;
    __u32 index;
};

ALWAYS_INLINE bool guard_at(__u32 index, struct guard *guard)
{
    guard->index = index;
    guard->state = entry_at(&guard_states, index);
    if (!guard->state)
        return false;
    guard->service = entry_at(&services, index);
    if (!guard->service)
        return false;
    guard->all = entry_at(&conductor, 0);
    return guard->all;
}

/* Returns flags of enum guard_port, and 0 for nearly every port. */
ALWAYS_INLINE __u32 guards_on_port(__u32 port)
{
    const struct guard_host *host = entry_at(&guard_host, 0);

    barrier_var(port); /* Otherwise clang drops a bound that Linux 6.1's verifier needs. */
    return host ? host->ports[port % PORT_COUNT] : 0;
}

ALWAYS_INLINE bool guard_find(const struct tuple *tuple, struct guard *guard)
{
    const struct guard_host *host = entry_at(&guard_host, 0);
    __u32 port = bpf_ntohs(tuple->local_port);

    if (!host)
        return false;
    if (guards_on_port(port) & GUARD_PORT_ADDRESS) {
        struct endpoint key = {.address = tuple->local, .port = tuple->local_port};
        const __u32 *index = bpf_map_lookup_elem(&guard_addresses, &key);

        if (index)
            return guard_at(*index, guard);
    }
    barrier_var(port);

    const __u16 *wildcards = host->wildcards[port % PORT_COUNT];
    __u32 wildcard = address_is_ipv4(&tuple->local) ? wildcards[1] : wildcards[0];

    return wildcard && guard_at(wildcard - 1, guard);
}
