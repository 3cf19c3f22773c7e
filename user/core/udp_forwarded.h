/* Sessions on the kernel lane. */
#pragma once

#include "core/udp_session.h"

/* Returns what stands in the way, or NO_DETOUR. */
enum relay_reason forwarded_start(struct ticket *ticket);
/* False if the session has ended instead. */
bool forwarded_carry(struct ticket *ticket, struct datagram datagram);
/* Lets the forwarder carry the client's datagrams, if none is behind or in any case. */
bool forwarded_offload(struct ticket *ticket, bool in_any_case);
/* Removes the conntrack entry that its first datagrams have made. */
void forwarded_untrack(const struct ticket *ticket);
void forwarded_on_timer(struct ticket *ticket);
/* `flow` is NULL if its entry is gone. */
void forwarded_on_closed(struct ticket *ticket, const struct flow *flow);
void forwarded_on_oversize(struct conductor *conductor, const struct report *report);
