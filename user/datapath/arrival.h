/* What the way in of a held SYN means for its connection. `ifindex` is where tc saw the SYN. */
#pragma once

#include "datapath/inject.h"
#include "datapath/topology.h"
#include "net/conntrack.h"

/* What keeps the forwarder from serving this client, or NO_DETOUR. */
enum relay_reason arrival_relay_reason(struct topology *topology, struct conntrack *conntrack,
                                       uint64_t now, const struct tuple *client, uint32_t ifindex);

/* Makes the SYN arrive again, for the listener. */
void arrival_repeat(struct topology *topology, struct conntrack *conntrack,
                    struct injector *injector, uint64_t now, const struct tuple *client,
                    const struct syn *syn);
