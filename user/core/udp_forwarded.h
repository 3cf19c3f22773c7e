/* Sessions on the kernel lane. */
#pragma once

#include "core/udp_session.h"

/* Returns what rules the kernel lane out, if anything. */
enum relay_reason forwarded_start(struct ticket *ticket);
/* False if the session has ended instead. */
bool forwarded_carry(struct ticket *ticket, struct datagram datagram);
/* Lets the forwarder carry the client's datagrams, once the daemon has read those before. */
bool forwarded_offload(struct ticket *ticket, bool in_any_case);
void forwarded_cut(struct ticket *ticket, enum ending ending);
struct relay_traffic forwarded_traffic(const struct ticket *ticket, const struct flow *flow);

void forwarded_on_timer(struct ticket *ticket);
void forwarded_on_end(struct ticket *ticket, const struct flow *flow);
void forwarded_on_oversize(struct datapath *datapath, const struct report *report);
