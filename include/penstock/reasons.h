/* The reasons behind every counter, status field and log line. Append only: maps store them. */
#pragma once

#define REFUSALS(X)                                                                                \
    X(CONDUCTOR_FULL, conductor_max_connection, "the conductor's MaxConnection is reached")        \
    X(SERVICE_FULL, max_connection, "MaxConnection is reached")                                    \
    X(CLIENT_FULL, max_per_client, "MaxPerClient is reached")                                      \
    X(DENIED, denied, "Allow and Deny exclude the client")                                         \
    X(SORTERS_FULL, sorter_multimax, "every sorter is at its MultiMax")                            \
    X(QUEUE_FULL, max_queue, "MaxQueue is reached")                                                \
    X(QUEUE_TIMEOUT, queue_timeout, "QueueTimeout ran out")                                        \
    X(BACKEND_FAILED, backend_failed, "no backend took the connection")                            \
    X(NO_DESCRIPTORS, no_descriptors, "the daemon is out of file descriptors")                     \
    X(HOP_LIMIT, hop_limit, "the TTL ran out, as it does in a loop of gateways")                   \
    X(PROXY_HEADER, proxy_header, "a listed proxy sent no valid PROXY header")                     \
    X(TABLE_FULL, max_flows, "MaxFlows is reached, and a guard can count no more")                 \
    X(POOL_FULL, pool_full, "the Pool of tickets is at its ceiling")

/* Why a connection travels by relay. Maps store "no reason" too, so NONE keeps its position. */
#define RELAY_REASONS(X, NONE)                                                                     \
    X(CONFIGURED, configured, "Lane is relay")                                                     \
    X(NO_EBPF, no_ebpf, "eBPF is not available")                                                   \
    X(WAITED, waited, "the wait was too long to hold the SYN")                                     \
    X(FLOOD, flood, "clients must finish the handshake first")                                     \
    X(INDIRECT, indirect, "the SYN was translated, decrypted or fragmented on its way in")         \
    X(TIME_WAIT, time_wait, "the client's port is in TIME_WAIT on the gateway")                    \
    X(TABLE_FULL, table_full, "MaxFlows is reached")                                               \
    X(RING_FULL, ring_full, "the daemon is behind on events")                                      \
    X(NO_SOURCE_PORT, no_source_port, "no source port is free")                                    \
    X(FAMILY, family, "client and backend differ in address family")                               \
    X(NAT, nat, "a NAT rule applies to the backend")                                               \
    X(IPSEC, ipsec, "an IPsec policy applies")                                                     \
    X(ROUTE, route, "the route is not one that the forwarder can follow")                          \
    X(PROXY, proxy, "the connection carries a PROXY header")                                       \
    X(UNIX_SOCKET, unix_socket, "the backend is a Unix socket")                                    \
    X(BLOCKED, blocked, "the backend answers the host but not the kernel lane")                    \
    NONE()

#define AS_REFUSAL(id, name, text) REFUSAL_##id,
enum refusal {
    REFUSALS(AS_REFUSAL) REFUSAL_COUNT,
    ADMITTED = REFUSAL_COUNT, /* only ever returned: it moves, so nothing may store it */
};

#define AS_RELAY_REASON(id, name, text) RELAY_REASON_##id,
#define AS_NO_RELAY_REASON() NO_RELAY_REASON,
enum relay_reason {
    RELAY_REASONS(AS_RELAY_REASON, AS_NO_RELAY_REASON) RELAY_REASON_COUNT,
};
