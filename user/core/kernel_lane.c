#include "core/kernel_lane.h"

#include <sys/param.h>

#include "core/admission.h"
#include "core/backend.h"
#include "core/connect_test.h"
#include "core/flow_watch.h"
#include "core/path.h"
#include "core/ticket.h"

#define FIRST_RESEND_MS 250
#define RESEND_DOUBLINGS_MAX 4
#define BOUNCES_MAX 8
/* A SYN that has so few hops left, and is refused, has likely gone round a loop of gateways. */
#define LOOP_TTL 8

/* A local client's packets go on crossing netfilter, and need their entry. */
void kernel_lane_untrack(struct conductor *conductor, const struct tuple *client,
                         struct route route)
{
    if (!route.local && conntrack_is_active(&conductor->conntrack, conductor->loop.now))
        conntrack_forget(&conductor->conntrack, client);
}

static uint32_t isn_on_wire(const struct ticket *ticket)
{
    return flipped(ntohl(ticket->opening->syn.tcp.seq), ticket->opening->flips, FLIP_SEQUENCE);
}

static struct syn_numbers numbers_of(const struct ticket *ticket)
{
    struct syn_numbers numbers = {.isn = ntohl(ticket->opening->syn.tcp.seq)};

    numbers.has_timestamp = syn_timestamp(&ticket->opening->syn, &numbers.timestamp);
    return numbers;
}

static void send_syn(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct opening *opening = ticket->opening;

    inject_syn(&conductor->injector, INJECT_FORWARD, 0, &ticket->client, &opening->syn);
    opening->resend_at =
        conductor->loop.now + (FIRST_RESEND_MS << MIN(opening->resends, RESEND_DOUBLINGS_MAX));
}

static uint64_t connect_deadline(const struct ticket *ticket)
{
    return ticket->opening->since + ticket->service->config->connect_timeout + 1;
}

static void give_port_back(struct ticket *ticket)
{
    port_pool_give(ticket->pool, ticket->port, ticket->opening->history,
                   ticket->service->conductor->loop.now);
    ticket->pool = NULL;
}

enum relay_reason kernel_lane_plan(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct flow *flow = &conductor->programs.command->flow;
    const struct tuple back = port_pool_tuple(ticket->pool, ticket->port);
    struct route inward = topology_route_to(&conductor->topology, &back);
    struct route outward = topology_route_to(&conductor->topology, &ticket->client);
    const struct backend *sorter = backend_of_sched(ticket->sched.sorter);
    const struct backend *director = backend_of_sched(ticket->sched.director);
    bool to_sorter = ticket_target(ticket) == sorter;

    flow->plan = (struct flow_plan){.back = back,
                                    .ticket = ticket->id,
                                    .arrived = (uint32_t)(ticket->sched.arrived / 1000),
                                    .director = to_sorter ? backend_tag(director->config.name)
                                                          : director->key.tag,
                                    .sorter = sorter ? sorter->key.tag : 0,
                                    .mss = MIN(inward.mss, outward.mss),
                                    .heavy = sorter != NULL,
                                    .to_sorter = to_sorter};
    flow->client.hop = ticket->client_hop = outward.hop;
    flow->backend.hop = ticket->backend_hop = inward.hop;
    return MIN(inward.relay_reason, outward.relay_reason);
}

/* Installs the flow on the ticket's port. Returns what stood in the way, or NO_DETOUR. */
static enum relay_reason launch(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct opening *opening = ticket->opening;
    struct syn_numbers numbers = numbers_of(ticket);
    enum relay_reason relay_reason = kernel_lane_plan(ticket);

    if (relay_reason != NO_RELAY_REASON)
        return relay_reason;
    opening->flips = port_flips(ticket->pool, &opening->history, &numbers);
    conductor->programs.command->flow.plan.flips = opening->flips;
    programs_queue_order(&conductor->programs, OP_LAUNCH, &ticket->client, ticket->generation);
    kernel_lane_untrack(conductor, &ticket->client,
                        topology_route_to(&conductor->topology, &ticket->client));
    /* Until a recall succeeds, the forwarder may be the owner. */
    ticket->owns_place = ticket->owns_flow = false;
    send_syn(ticket);
    ticket_enter(ticket, PHASE_CONNECTING,
                 MIN(conductor->loop.now + HANDSHAKE_PROMPT_MS, connect_deadline(ticket)));
    return NO_RELAY_REASON;
}

static void launch_or_hand_back(struct ticket *ticket)
{
    enum relay_reason relay_reason = launch(ticket);

    if (relay_reason == NO_RELAY_REASON)
        return;
    give_port_back(ticket);
    admission_hand_back(ticket, relay_reason);
}

struct port_grant kernel_lane_take_port(struct ticket *ticket, const struct syn_numbers *numbers)
{
    struct backend *backend = ticket_target(ticket);

    for (size_t tries = path_of(backend)->source_count; tries > 0; tries--) {
        struct port_pool *pool = path_next_pool(backend, ticket_is_session(ticket));
        struct port_grant grant =
            pool ? port_pool_take(pool, numbers, ticket->service->conductor->loop.now)
                 : (struct port_grant){};

        if (grant.port) {
            ticket->pool = pool;
            ticket->port = grant.port;
            return grant;
        }
    }
    return (struct port_grant){};
}

static void launch_from_new_port(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct syn_numbers numbers = numbers_of(ticket);
    struct port_grant grant = kernel_lane_take_port(ticket, &numbers);

    if (!grant.port) {
        admission_hand_back(ticket, RELAY_REASON_NO_SOURCE_PORT);
        return;
    }
    ticket->opening->history = grant.history;
    /* An earlier daemon may have used any port. */
    ticket->opening->port_in_doubt =
        grant.reused || conductor->loop.now < conductor->started + TIME_WAIT_MS;
    launch_or_hand_back(ticket);
}

void kernel_lane_start(struct ticket *ticket)
{
    struct opening *opening = ticket->opening;
    enum relay_reason relay_reason = path_relay_reason_for(ticket_target(ticket), &ticket->client);

    if (relay_reason != NO_RELAY_REASON) {
        admission_hand_back(ticket, relay_reason);
        return;
    }
    opening->since = ticket->service->conductor->loop.now;
    opening->resends = opening->bounces = 0;
    witness_dismiss(opening);
    launch_from_new_port(ticket);
}

static bool take_back(struct ticket *ticket)
{
    if (ticket_order(ticket, OP_RECALL) != COMMAND_DONE)
        return false;
    ticket->owns_place = ticket->owns_flow = true;
    ticket_enter(ticket, PHASE_HELD, NEVER);
    return true;
}

bool kernel_lane_recall(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    const struct tuple back = port_pool_tuple(ticket->pool, ticket->port);

    if (!take_back(ticket))
        return false;
    /* The SYN may have arrived after all, and left a half-open connection. */
    inject_segment(&conductor->injector, ticket->backend_hop, &back,
                   (struct bare_segment){.seq = isn_on_wire(ticket) + 1, .flags = FLAG_RST});
    give_port_back(ticket);
    return true;
}

void kernel_lane_on_connect_timer(struct ticket *ticket)
{
    uint64_t now = ticket->service->conductor->loop.now;

    flow_watch_review(ticket);
    if (ticket->phase != PHASE_CONNECTING)
        return;

    if (ticket->service->conductor->programs.command->flow.state == FLOW_HELD &&
        take_back(ticket)) {
        give_port_back(ticket);
        admission_hand_back(ticket, RELAY_REASON_TABLE_FULL);
        return;
    }

    struct opening *opening = ticket->opening;
    bool expired = now >= connect_deadline(ticket);

    if (!expired && now < opening->resend_at) {
        ticket_set_timer(ticket, MIN(opening->resend_at, connect_deadline(ticket)));
        return;
    }
    opening->resends += opening->resends < UINT8_MAX;

    bool blocked = witness_blames_the_lane(ticket);

    if (!expired && !blocked && !opening->port_in_doubt) {
        send_syn(ticket);
        ticket_set_timer(ticket, MIN(opening->resend_at, connect_deadline(ticket)));
    } else if (!kernel_lane_recall(ticket)) {
        ticket_set_timer(ticket, now + 1);
    } else if (blocked) {
        admission_hand_back(ticket, RELAY_REASON_BLOCKED);
    } else if (expired) {
        admission_connect_timed_out(ticket);
    } else {
        ticket->service->totals.port_retries++;
        launch_from_new_port(ticket);
    }
}

/* A bare ACK comes from the port's last connection, and tells what the SYN has to be ahead of. */
static void on_bounce(struct ticket *ticket, const struct answer *answer)
{
    struct opening *opening = ticket->opening;

    ticket->service->totals.port_retries++;
    ticket->pool->needs_sequence |= opening->history.in_time_wait;
    opening->history = (struct port_history){answer->ack, answer->timestamp_echo, true};
    if (++opening->bounces % 2) {
        launch_or_hand_back(ticket);
        return;
    }
    give_port_back(ticket);
    if (opening->bounces < BOUNCES_MAX)
        launch_from_new_port(ticket);
    else
        admission_hand_back(ticket, RELAY_REASON_NO_SOURCE_PORT);
}

void kernel_lane_on_answer(struct ticket *ticket, const struct tuple *back,
                           const struct answer *answer)
{
    bool about_our_syn = answer->flags & FLAG_ACK && answer->ack == isn_on_wire(ticket) + 1;
    bool refused = answer->flags & FLAG_RST && about_our_syn;
    bool bounced = answer->flags == FLAG_ACK && !about_our_syn;

    if (ntohs(back->local_port) != ticket->port || !(refused || bounced) || !take_back(ticket))
        return;
    if (bounced) {
        on_bounce(ticket, answer);
        return;
    }
    give_port_back(ticket);
    ticket_target(ticket)->fitness.connects.loops |= ticket->opening->syn.ttl <= LOOP_TTL;
    admission_retry(ticket, "refused the connection, or is unreachable");
}
