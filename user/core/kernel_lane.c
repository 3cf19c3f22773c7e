#include "core/kernel_lane.h"

#include <sys/param.h>

#include "core/admission.h"
#include "core/arrival.h"
#include "core/dispatch.h"
#include "core/flow_watch.h"
#include "datapath/datapath.h"
#include "net/dial.h"

#define FIRST_RESEND_MS 250
#define RESEND_DOUBLINGS_MAX 4
#define BOUNCES_MAX 8
/* A SYN that has so few hops left, and is refused, has likely gone round a loop of gateways. */
#define LOOP_TTL 8

/* Three SYNs go unanswered before the verdict, and no other connection's is answered meanwhile. */
#define SILENCES_BEFORE_TEST 2
#define TEST_PAUSE_MS 2000
#define RELAY_FOR_MS 300000

/*
 * When a backend is silent on the kernel lane, a SYN through the host's own stack tells whether the
 * backend is at fault, or something that only the stack gets past: a tc filter ahead of ours, say.
 * Call this each time a SYN has gone unanswered. True: the backend now goes by relay.
 */
static bool connect_test_blames_lane(struct ticket *ticket)
{
    struct backend *backend = ticket_target(ticket);
    struct handshake *handshake = ticket->handshake;
    struct path *path = &backend->path;
    uint64_t now = ticket_now(ticket);
    bool lane_is_silent = path->answered_at < handshake->since;

    if (handshake->has_test_socket && lane_is_silent &&
        half_open_was_answered(handshake->test_socket)) {
        path->blocked_until = now + RELAY_FOR_MS;
        backend_announce(backend, "answers the host but not the kernel lane, so it goes by relay");
    }
    handshake_close_test(handshake);
    if (now < path->blocked_until)
        return true;
    if (handshake->resends >= SILENCES_BEFORE_TEST && lane_is_silent && now >= path->test_due) {
        path->test_due = now + TEST_PAUSE_MS;
        handshake->test_socket =
            half_open_start(&ticket->pool->key.local, &backend->config.endpoint);
        handshake->has_test_socket = handshake->test_socket >= 0;
    }
    return false;
}

static uint32_t isn_on_wire(const struct ticket *ticket)
{
    return flipped(ntohl(ticket->handshake->syn.tcp.seq), ticket->handshake->flips, FLIP_SEQUENCE);
}

static struct syn_numbers numbers_of(const struct ticket *ticket)
{
    struct syn_numbers numbers = {.isn = ntohl(ticket->handshake->syn.tcp.seq)};

    numbers.has_timestamp = syn_timestamp(&ticket->handshake->syn, &numbers.timestamp);
    return numbers;
}

static void send_syn(struct ticket *ticket)
{
    struct handshake *handshake = ticket->handshake;

    inject_syn(&ticket->service->datapath->injector, INJECT_FORWARD, 0, &ticket->client,
               &handshake->syn);
    handshake->resend_at =
        ticket_now(ticket) + (FIRST_RESEND_MS << MIN(handshake->resends, RESEND_DOUBLINGS_MAX));
}

static uint64_t connect_deadline(const struct ticket *ticket)
{
    return ticket->handshake->since + ticket->service->config->connect_timeout + 1;
}

enum relay_reason kernel_lane_plan(struct ticket *ticket, struct flow_plan *plan)
{
    const struct tuple back = port_pool_tuple(ticket->pool, ticket->port);
    struct route inward = topology_route_to(&ticket->service->datapath->topology, &back);
    struct route outward = topology_route_to(&ticket->service->datapath->topology, &ticket->client);
    const struct backend *sorter = backend_of_sched(ticket->sched.sorter);
    const struct backend *director = backend_of_sched(ticket->sched.director);
    bool to_sorter = ticket_target(ticket) == sorter;

    *plan = (struct flow_plan){.back = back,
                               .ticket = ticket->id,
                               .arrived = (uint32_t)(ticket->sched.arrived / 1000),
                               .director =
                                   to_sorter ? hash_name(director->config.name) : director->key.tag,
                               .sorter = sorter ? sorter->key.tag : 0,
                               .mss = MIN(inward.mss, outward.mss),
                               .heavy = sorter != NULL,
                               .to_sorter = to_sorter};
    ticket->hops = (struct flow_hops){outward.hop, inward.hop};
    return MIN(inward.relay_reason, outward.relay_reason);
}

/* Installs the flow on the ticket's port. Returns what ruled that out, if anything. */
static enum relay_reason launch(struct ticket *ticket)
{
    struct handshake *handshake = ticket->handshake;
    struct syn_numbers numbers = numbers_of(ticket);
    struct flow_plan plan;
    enum relay_reason reason = kernel_lane_plan(ticket, &plan);

    if (reason != NO_RELAY_REASON)
        return reason;
    plan.flips = handshake->flips = port_flips(ticket->pool, &handshake->history, &numbers);
    flow_launch(ticket_flow(ticket), &plan, ticket->hops);
    datapath_untrack(ticket->service->datapath, &ticket->client);
    /* Until a recall succeeds, the forwarder may be the owner. */
    ticket->owns_place = ticket->owns_flow = false;
    send_syn(ticket);
    ticket_step(ticket, EVENT_LAUNCHED,
                MIN(ticket_now(ticket) + HANDSHAKE_PROMPT_MS, connect_deadline(ticket)));
    return NO_RELAY_REASON;
}

static void launch_or_hand_back(struct ticket *ticket)
{
    enum relay_reason reason = launch(ticket);

    if (reason == NO_RELAY_REASON)
        return;
    ticket_drop_port(ticket, ticket->handshake->history);
    arrival_hand_back(ticket, reason);
}

static void launch_from_new_port(struct ticket *ticket)
{
    struct syn_numbers numbers = numbers_of(ticket);
    struct port_grant grant = ticket_take_port(ticket, &numbers);

    if (!grant.port) {
        arrival_hand_back(ticket, RELAY_REASON_NO_SOURCE_PORT);
        return;
    }
    ticket->handshake->history = grant.history;
    ticket->handshake->port_was_used = grant.reused;
    launch_or_hand_back(ticket);
}

void kernel_lane_start(struct ticket *ticket)
{
    struct handshake *handshake = ticket->handshake;
    enum relay_reason reason = path_relay_reason_for(ticket_target(ticket), &ticket->client);

    if (reason != NO_RELAY_REASON) {
        arrival_hand_back(ticket, reason);
        return;
    }
    handshake->since = ticket_now(ticket);
    handshake->resends = handshake->bounces = 0;
    handshake_close_test(handshake);
    launch_from_new_port(ticket);
}

static bool take_back(struct ticket *ticket)
{
    if (flow_recall(ticket_flow(ticket), NULL))
        return false;
    ticket->owns_place = ticket->owns_flow = true;
    ticket_step(ticket, EVENT_RETRY, NEVER);
    return true;
}

bool kernel_lane_recall(struct ticket *ticket)
{
    const struct tuple back = port_pool_tuple(ticket->pool, ticket->port);

    if (!take_back(ticket))
        return false;
    /* The SYN may have arrived after all, and left a half-open connection. */
    inject_segment(&ticket->service->datapath->injector, ticket->hops.backend, &back,
                   (struct bare_segment){.seq = isn_on_wire(ticket) + 1, .flags = FLAG_RST});
    ticket_drop_port(ticket, ticket->handshake->history);
    return true;
}

void kernel_lane_cut(struct ticket *ticket, enum ending ending)
{
    if (kernel_lane_recall(ticket))
        ticket_cut(ticket, ending);
    else
        flow_watch_cut(ticket, ending);
}

void kernel_lane_on_timer(struct ticket *ticket)
{
    uint64_t now = ticket_now(ticket);
    struct flow flow;

    if (!flow_watch_review(ticket, &flow) || ticket->phase != PHASE_CONNECTING)
        return;
    /* The launch found no room for the return path. */
    if (flow.state == FLOW_HELD && take_back(ticket)) {
        ticket_drop_port(ticket, ticket->handshake->history);
        arrival_hand_back(ticket, RELAY_REASON_TABLE_FULL);
        return;
    }

    struct handshake *handshake = ticket->handshake;
    bool expired = now >= connect_deadline(ticket);

    if (!expired && now < handshake->resend_at) {
        ticket_set_timer(ticket, MIN(handshake->resend_at, connect_deadline(ticket)));
        return;
    }
    handshake->resends += handshake->resends < UINT8_MAX;

    bool blocked = connect_test_blames_lane(ticket);

    if (!expired && !blocked && !handshake->port_was_used) {
        send_syn(ticket);
        ticket_set_timer(ticket, MIN(handshake->resend_at, connect_deadline(ticket)));
    } else if (!kernel_lane_recall(ticket)) {
        ticket_set_timer(ticket, now + 1);
    } else if (blocked) {
        arrival_hand_back(ticket, RELAY_REASON_BLOCKED);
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
    struct handshake *handshake = ticket->handshake;

    ticket->service->totals.port_retries++;
    ticket->pool->needs_sequence |= handshake->history.in_time_wait;
    handshake->history = (struct port_history){answer->ack, answer->timestamp_echo, true};
    if (++handshake->bounces % 2) {
        launch_or_hand_back(ticket);
        return;
    }
    ticket_drop_port(ticket, ticket->handshake->history);
    if (handshake->bounces < BOUNCES_MAX)
        launch_from_new_port(ticket);
    else
        arrival_hand_back(ticket, RELAY_REASON_NO_SOURCE_PORT);
}

void kernel_lane_on_segment(struct ticket *ticket, const struct tuple *back,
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
    ticket_drop_port(ticket, ticket->handshake->history);
    ticket_target(ticket)->health.connects.loops |= ticket->handshake->syn.ttl <= LOOP_TTL;
    admission_retry(ticket, "refused the connection, or is unreachable");
}
