/* Datagrams that the daemon sends for a UDP session. Each goes to the remote end of `to`. */
#pragma once

#include "datapath/inject.h"
#include "datapath/topology.h"

/* Fragments it as the route demands, under the identification `id`. */
void inject_datagram(struct injector *injector, struct route route, const struct tuple *to,
                     struct ip_traits traits, uint32_t id, const void *data, size_t size);
/* Sends on a part of a datagram, in smaller fragments if the route demands. */
void inject_fragment(struct injector *injector, struct route route, const struct tuple *to,
                     struct payload payload);
/* An ICMP port unreachable about the client's datagram. */
void inject_unreachable(struct injector *injector, uint16_t hop, const struct tuple *to);
/* Sends, at once and through the OUTPUT chain, a datagram that its receiver's kernel discards. */
void inject_nat_test(const struct tuple *to);
