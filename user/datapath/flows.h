/*
 * Calls on the kernel's flows, sessions and client counts. Those that can fail return 0 or
 *
 *   -ENOENT  there is no flow of that generation
 *   -EBUSY   the flow is in another state, or the client is at its limit
 *   -ENOSPC  a map is full, or the call could not be made
 *
 * A `struct flow *` gets a copy of the flow as it is after the call, unless that returns -ENOENT.
 * It may be NULL.
 * The comment on `enum flow_state` has the states.
 */
#pragma once

#include <penstock/closing.h>

#include "datapath/programs.h"

struct flow_id {
    struct programs *programs;
    const struct tuple *client;
    uint32_t generation;
    uint32_t ticket;
};

struct flow_hops {
    uint16_t client;
    uint16_t backend;
};

/* Also gives the flow this ticket, and lets it ask for a probe again. */
int flow_read(struct flow_id id, struct flow *flow);
/* HELD -> CONNECTING. It is queued, and runs before any later call or injected packet. */
void flow_launch(struct flow_id id, const struct flow_plan *plan, struct flow_hops hops);
/* CONNECTING | HELD -> HELD */
int flow_recall(struct flow_id id, struct flow *flow);
/* HELD -> LISTENER */
void flow_hand_back(struct flow_id id);
/* ANSWERED -> ABORTED */
int flow_give_up(struct flow_id id, struct flow *flow);
/* ANSWERED | OPEN -> ABORTED */
int flow_abort(struct flow_id id, struct flow *flow);
void flow_reroute(struct flow_id id, struct flow_hops hops);
/* Deletes a flow that the forwarder does not carry. */
void flow_drop(struct flow_id id);
/* These delete a flow that has ended, and its return path at `back`. The second is queued. */
void flow_forget(struct flow_id id, const struct tuple *back);
void flow_forget_later(struct flow_id id, const struct tuple *back);
/* Makes the forwarder report the backend's packets on `back`, whether or not a flow has it. */
int flow_watch_return(struct flow_id id, const struct tuple *back);

/* Datagrams that the daemon is about to send for a session. */
struct datagram_count {
    uint32_t datagrams;
    size_t bytes;
    uint32_t ticks;
};

/* Makes a HELD session. On -EBUSY the client has one already, and that is in `flow`. */
int flow_enter_session(struct flow_id id, uint32_t service, struct datagram_metadata *metadata,
                       struct flow *flow);
/* HELD -> OPEN. The forwarder takes over the place, and the client's count if there is one. */
int flow_open_session(struct flow_id id, const struct flow_plan *plan, struct flow_hops hops,
                      struct datagram_count sent, bool client_is_counted);
int flow_count_datagrams(struct flow_id id, struct datagram_count sent);
/* The forwarder carries the client's datagrams, if it has passed up no more than were `read`. */
int flow_offload(struct flow_id id, uint32_t read);

/* For MaxPerClient. Only the first of these respects the limit. */
int client_count_take(struct programs *programs, uint32_t service, const struct address *client);
int client_count_add(struct programs *programs, uint32_t service, const struct address *client);
int flow_count_client(struct flow_id id);
void client_count_release(struct programs *programs, uint32_t service,
                          const struct address *client);
/* Drops what a dead daemon had counted. */
void client_count_repair(struct programs *programs, uint32_t service, const struct address *client);

/* Pinned copies of slots that outlast their connections. */
void closing_slot_save(struct flow_id id, const struct closing_slot *slot);
int closing_slot_read(struct flow_id id, struct closing_slot *slot);
void closing_slot_delete(struct flow_id id);

/* Between the daemon's milliseconds and the ticks that flows keep. */
static inline uint32_t flow_ticks(uint64_t time)
{
    return (uint32_t)(time * 1000000 >> HEARD_SHIFT);
}

static inline uint64_t flow_time_since(uint32_t ticks, uint64_t now)
{
    int32_t since = (int32_t)(flow_ticks(now) - ticks);

    return since > 0 ? ((uint64_t)since << HEARD_SHIFT) / 1000000 : 0;
}

static inline uint64_t flow_time_of(uint32_t ticks, uint64_t now)
{
    uint64_t since = flow_time_since(ticks, now);

    return since < now ? now - since : 0;
}
