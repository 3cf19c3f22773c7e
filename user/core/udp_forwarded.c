#include "core/udp_forwarded.h"

#include <sys/param.h>

#include "core/admission.h"
#include "core/flow_watch.h"
#include "core/kernel_lane.h"
#include "core/path.h"
#include "core/ticket.h"
#include "core/udp_running.h"
#include "datapath/arrival.h"
#include "datapath/inject_udp.h"

/* A datagram that the firewall or a full socket has dropped would be waited for forever. */
#define QUIET_TRIES_MAX 20
#define OFFLOAD_TRIES_MAX 1024

/* The forwarder's clock runs on while the daemon's `now` stands still: about an hour. */
#define TICKS_AHEAD_MAX (1U << 22)

#define IPV6_MTU_LEAST 1280
#define IPV6_AND_TCP_HEADERS (sizeof(struct ip6_hdr) + sizeof(struct tcp_header))

static uint32_t new_id(const struct conductor *conductor, const struct tuple *to)
{
    return address_is_ipv4(&to->remote)
               ? __sync_fetch_and_add(&conductor->programs.doorbell->fragment_id, 1)
               : 0;
}

static void send_datagram(struct conductor *conductor, const struct tuple *to,
                          struct ip_traits traits, struct datagram datagram)
{
    struct route route = topology_route_to(&conductor->topology, to);

    /* Routers fragment no IPv6, and only the client hears of a narrow one beyond the gateway. */
    if (datagram.fragment_size)
        route.mss =
            MIN(route.mss, MAX(datagram.fragment_size, IPV6_MTU_LEAST) - IPV6_AND_TCP_HEADERS);

    bool needs_random_id = !address_is_ipv4(&to->remote) && datagram.size > route.mss;

    if (route.hop)
        inject_datagram(&conductor->injector, route, to, traits,
                        needs_random_id ? arc4random() : new_id(conductor, to), datagram.data,
                        datagram.size);
}

static void send_to_backend(const struct ticket *ticket, struct datagram datagram)
{
    const struct tuple back = port_pool_tuple(ticket->pool, ticket->port);
    struct ip_traits traits = {.ttl = DEFAULT_TTL};

    if (ticket->session)
        traits = (struct ip_traits){ticket->session->facts.metadata.ip_first_word,
                                    ticket->session->facts.metadata.ttl - 1};
    send_datagram(ticket->service->conductor, &back, traits, datagram);
}

static void describe_cargo(const struct conductor *conductor, uint32_t datagrams, size_t bytes)
{
    struct flow_command *command = conductor->programs.command;

    command->datagrams = datagrams;
    command->flow.client.bytes = bytes;
    command->flow.active = flow_ticks(conductor->loop.now);
}

static enum relay_reason launch(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct flow *flow = &conductor->programs.command->flow;
    enum relay_reason relay_reason = kernel_lane_plan(ticket);

    if (relay_reason != NO_RELAY_REASON)
        return relay_reason;
    flow->plan.replies = MIN(ticket->service->config->replies, REPLIES_UNCOUNTED);
    flow->marks = ticket->counts_for_client ? MARK_CLIENT_COUNTED : 0;
    describe_cargo(conductor, ticket->session->held_count, ticket->session->held_bytes);
    if (ticket_order(ticket, OP_LAUNCH) != COMMAND_DONE)
        return RELAY_REASON_TABLE_FULL;
    ticket->owns_place = ticket->owns_flow = ticket->counts_for_client = false;
    return NO_RELAY_REASON;
}

static enum relay_reason obstacle(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    const struct datagram_metadata *metadata = &ticket->session->facts.metadata;

    if (ticket->service->config->lane == LANE_RELAY && conductor->ebpf)
        return RELAY_REASON_CONFIGURED;
    if (metadata->relay_reason != NO_RELAY_REASON)
        return metadata->relay_reason;

    enum relay_reason relay_reason =
        arrival_relay_reason(&conductor->topology, &conductor->conntrack, conductor->loop.now,
                             &ticket->client, metadata->ifindex);

    return relay_reason == NO_RELAY_REASON
               ? path_relay_reason_for(ticket_target(ticket), &ticket->client)
               : relay_reason;
}

enum relay_reason forwarded_start(struct ticket *ticket)
{
    struct service *service = ticket->service;
    uint64_t now = service->conductor->loop.now;
    enum relay_reason relay_reason = obstacle(ticket);
    struct held *held;

    if (relay_reason != NO_RELAY_REASON)
        return relay_reason;
    if (!kernel_lane_take_port(ticket, &(struct syn_numbers){}).port)
        return RELAY_REASON_NO_SOURCE_PORT;
    relay_reason = launch(ticket);
    if (relay_reason != NO_RELAY_REASON) {
        port_pool_give(ticket->pool, ticket->port, (struct port_history){}, now);
        ticket->pool = NULL;
        return relay_reason;
    }
    while ((held = session_next_held(ticket))) {
        send_to_backend(ticket, held->datagram);
        free(held);
    }
    service->totals.served.kernel++;
    ticket_target(ticket)->served++;
    ticket_enter(ticket, PHASE_FORWARDED, now);
    if (service->config->replies == 0)
        flow_watch_abort(ticket, ENDING_FINISHED);
    return NO_RELAY_REASON;
}

bool forwarded_carry(struct ticket *ticket, struct datagram datagram)
{
    struct conductor *conductor = ticket->service->conductor;

    if (ticket->session && ticket->session->facts.overtaken) {
        ticket->service->totals.datagrams_dropped++;
        return true;
    }
    describe_cargo(conductor, 1, datagram.size);
    if (ticket_order(ticket, OP_CARRY) != COMMAND_DONE) {
        flow_watch_abort(ticket, ENDING_FINISHED);
        return false;
    }
    send_to_backend(ticket, datagram);
    if (ticket->session) {
        ticket->session->facts.quiet_tries = 0;
        ticket_set_timer(ticket, conductor->loop.now);
    }
    return true;
}

void forwarded_untrack(const struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;

    kernel_lane_untrack(conductor, &ticket->client,
                        topology_route_to(&conductor->topology, &ticket->client));
}

bool forwarded_offload(struct ticket *ticket, bool in_any_case)
{
    struct conductor *conductor = ticket->service->conductor;

    conntrack_flush(&conductor->conntrack);
    injector_flush(&conductor->injector);
    conductor->programs.command->datagrams = in_any_case ? UNLIMITED : ticket->session->facts.read;
    return ticket_order(ticket, OP_OFFLOAD) == COMMAND_DONE;
}

/* Returns whether the session needs the daemon no more. */
static bool try_to_offload(struct ticket *ticket)
{
    struct session_facts *facts = &ticket->session->facts;
    bool behind = ticket->service->conductor->sessions.behind;

    facts->offload_tries++;
    facts->quiet_tries += !behind;
    if (facts->overtaken)
        return !behind || facts->offload_tries > 2 * OFFLOAD_TRIES_MAX;
    if (facts->offload_tries < OFFLOAD_TRIES_MAX)
        return forwarded_offload(ticket, facts->quiet_tries > QUIET_TRIES_MAX);
    facts->overtaken = forwarded_offload(ticket, true);
    return false;
}

/* Unlike flow_time_since(), it is right for 52 days, as long as a stream may have run one way. */
static uint64_t time_of(uint32_t ticks, uint64_t now, uint64_t earliest)
{
    uint32_t before = flow_ticks(now) - ticks;
    uint64_t ago =
        before > UINT32_MAX - TICKS_AHEAD_MAX ? 0 : ((uint64_t)before << HEARD_SHIFT) / 1000000;

    return MAX(now - MIN(now, ago), earliest);
}

static struct session_activity activity_of(const struct ticket *ticket, const struct flow *flow)
{
    uint64_t now = ticket->service->conductor->loop.now;
    uint64_t started = ticket->sched.arrived + ticket->waited;

    return (struct session_activity){
        .started = started,
        .sent_at = time_of(flow->client.heard, now, started),
        .heard_at = flow->backend.heard ? time_of(flow->backend.heard, now, started) : 0,
        .client_spoke_last = flow->client_spoke_last,
        .owed = flow->owed > 0};
}

void forwarded_on_timer(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    const struct flow *flow = &conductor->programs.command->flow;
    struct backend *backend = ticket_target(ticket);

    if (ticket->session && try_to_offload(ticket))
        session_detach(ticket);
    flow_watch_review(ticket);
    if (ticket->phase != PHASE_FORWARDED)
        return;
    if (ticket->session) {
        ticket_set_timer(ticket, conductor->loop.now + 1);
        return;
    }

    struct session_activity activity = activity_of(ticket, flow);
    bool on_trial = backend->sched.failing && !activity.heard_at &&
                    conductor->loop.now < activity.started + SCHED_BACKOFF_MS;

    if (!running_review(ticket, &activity))
        flow_watch_abort(ticket, ticket->ending);
    else if (on_trial && ticket->phase == PHASE_FORWARDED)
        ticket_set_timer(ticket,
                         MIN(ticket->timer.node.key, conductor->loop.now + HANDSHAKE_PROMPT_MS));
}

void forwarded_on_closed(struct ticket *ticket, const struct flow *flow)
{
    if (!flow) {
        ticket_finish(ticket);
        return;
    }

    struct session_activity activity = activity_of(ticket, flow);

    running_end(ticket, &activity, flow);
}

void forwarded_on_oversize(struct conductor *conductor, const struct report *report)
{
    const struct oversize *oversize = &report->oversize;
    const unsigned char *bytes = (const unsigned char *)(report + 1);
    struct ip_traits traits = {oversize->ip_first_word, oversize->ttl};
    struct route route = topology_route_to(&conductor->topology, &report->tuple);
    size_t step = oversize->segment_size ? oversize->segment_size : oversize->size;

    if (!route.hop)
        return;
    if (oversize->offset || oversize->more) {
        inject_piece(
            &conductor->injector, route, &report->tuple,
            (struct payload){bytes, oversize->size, IPPROTO_UDP, traits,
                             &(struct piece){oversize->id, oversize->offset, oversize->more}});
        return;
    }
    for (size_t at = UDP_HEADER_SIZE; at < oversize->size; at += step)
        send_datagram(conductor, &report->tuple, traits,
                      (struct datagram){bytes + at, MIN(step, oversize->size - at), 0});
}
