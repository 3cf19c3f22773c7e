/*
 * Packets that the daemon makes. They go into the loopback device, where the forwarder knows them
 * by their priority and sends them on, so they meet neither the host's firewall nor its NAT rules.
 */
#pragma once

#include <linux/if_ether.h>
#include <netinet/icmp6.h>
#include <sys/socket.h>

#include "datapath/topology.h"
#include "net/wire.h"

/*
 * A keep-alive is numbered behind the stream. The usual one byte is too little: at a backend that
 * has dropped the connection, it can pass for a SYN cookie's ACK and open a new one.
 */
#define PROBE_LAG 16

struct injected_frame {
    struct iovec part;
    uint32_t mark;
    bool ipv4;
};

struct injector {
    int fd;
    struct programs *programs; /* whose queued commands the packets depend on, or NULL */
    unsigned count;
    struct injected_frame frames[INJECT_BATCH];
    bool has_large; /* a frame that is too large for a `tx_frame` */
    size_t bytes_used;
    unsigned char bytes[2 * DATAGRAM_MAX];
};

int injector_open(struct injector *injector, uint32_t cookie);
void injector_close(struct injector *injector);
/* Sends what is queued. A packet that is lost here is one that the network could lose too. */
void injector_flush(struct injector *injector);

/* These two queue a packet for the remote end of `to`. The error quotes one that it sent. */
void inject_payload(struct injector *injector, uint16_t hop, const struct tuple *to,
                    const struct payload *payload);
void inject_error(struct injector *injector, uint16_t hop, const struct tuple *to,
                  struct icmp6_hdr header, const void *quoted, size_t size);

/* Queues a copy of a client's SYN, with the addresses and ports of `client`. */
void inject_syn(struct injector *injector, enum injection injection, uint16_t hop,
                const struct tuple *client, const struct syn *syn);
/* Sends it at once, and through the OUTPUT chain, as the local client did. */
void inject_syn_through_output(const struct tuple *client, const struct syn *syn);
/* Queues a segment for the remote end of `to`. */
void inject_segment(struct injector *injector, uint16_t hop, const struct tuple *to,
                    struct bare_segment segment);

/* Queues a keep-alive or a reset for one end of a flow, numbered as the other end would. */
void inject_probe(struct injector *injector, const struct tuple *client, const struct flow *flow,
                  bool to_client);
void inject_reset(struct injector *injector, const struct tuple *client, const struct flow *flow,
                  bool to_client);
/* For both ends. */
void inject_resets(struct injector *injector, const struct tuple *client, const struct flow *flow);

/* Queues an ICMP error for each end of a flow, which lowers its segments to `mss`. */
void inject_too_big(struct injector *injector, const struct tuple *client, const struct flow *flow,
                    uint16_t mss);

/* False if the SYN has no timestamp. */
bool syn_timestamp(const struct syn *syn, uint32_t *timestamp);

/* Queues a datagram for the remote end of `to`, in fragments as the route demands, under the
 * identification `id`. */
void inject_datagram(struct injector *injector, struct route route, const struct tuple *to,
                     struct ip_traits traits, uint32_t id, const void *data, size_t size);
/* Sends on a part of a datagram, in smaller fragments if the route demands. */
void inject_fragment(struct injector *injector, struct route route, const struct tuple *to,
                     struct payload payload);
/* An ICMP port unreachable about the client's datagram. */
void inject_unreachable(struct injector *injector, uint16_t hop, const struct tuple *to);
/* Sends, at once and through the OUTPUT chain, a datagram that its receiver's kernel discards. */
void inject_nat_test(const struct tuple *to);
