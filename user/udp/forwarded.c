#include "udp/forwarded.h"

#include <sys/param.h>

#include "conductor/admission.h"
#include "conductor/flow_watch.h"
#include "conductor/kernel_lane.h"
#include "conductor/path.h"
#include "conductor/ticket.h"
#include "kernel/arrival.h"
#include "kernel/inject_udp.h"
#include "udp/running.h"

/* A datagram that the firewall or a full socket has dropped would be waited for forever. */
#define QUIET_TRIES_MAX 20
#define ENTRUST_TRIES_MAX 1024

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
    struct way way = topology_way_to(&conductor->topology, to);

    /* Routers fragment no IPv6, and only the client hears of a narrow one beyond the gateway. */
    if (datagram.fragment_size)
        way.mss = MIN(way.mss, MAX(datagram.fragment_size, IPV6_MTU_LEAST) - IPV6_AND_TCP_HEADERS);

    bool needs_random_id = !address_is_ipv4(&to->remote) && datagram.size > way.mss;

    if (way.hop)
        inject_datagram(&conductor->injector, way, to, traits,
                        needs_random_id ? arc4random() : new_id(conductor, to), datagram.data,
                        datagram.size);
}

static void send_to_backend(const struct ticket *ticket, struct datagram datagram)
{
    const struct tuple back = port_pool_tuple(ticket->pool, ticket->port);
    struct ip_traits traits = {.ttl = DEFAULT_TTL};

    if (ticket->session)
        traits = (struct ip_traits){ticket->session->facts.glimpse.ip_first_word,
                                    ticket->session->facts.glimpse.ttl - 1};
    send_datagram(ticket->service->conductor, &back, traits, datagram);
}

static void describe_cargo(const struct conductor *conductor, uint32_t datagrams, size_t bytes)
{
    struct order *order = conductor->programs.order;

    order->datagrams = datagrams;
    order->flow.client.bytes = bytes;
    order->flow.active = flow_ticks(conductor->now);
}

static enum detour launch(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct flow *flow = &conductor->programs.order->flow;
    enum detour detour = kernel_lane_plan(ticket);

    if (detour != NO_DETOUR)
        return detour;
    flow->plan.replies = MIN(ticket->service->config->replies, REPLIES_UNCOUNTED);
    flow->marks = ticket->counts_for_client ? MARK_CLIENT_COUNTED : 0;
    describe_cargo(conductor, ticket->session->held_count, ticket->session->held_bytes);
    if (ticket_order(ticket, ORDER_LAUNCH) != ORDER_DONE)
        return DETOUR_TABLE_FULL;
    ticket->owns_place = ticket->owns_flow = ticket->counts_for_client = false;
    return NO_DETOUR;
}

static enum detour obstacle(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    const struct glimpse *glimpse = &ticket->session->facts.glimpse;

    if (ticket->service->config->lane == LANE_RELAY && conductor->ebpf)
        return DETOUR_CONFIGURED;
    if (glimpse->detour != NO_DETOUR)
        return glimpse->detour;

    enum detour detour = arrival_detour(&conductor->topology, &conductor->conntrack, conductor->now,
                                        &ticket->client, glimpse->ifindex);

    return detour == NO_DETOUR ? path_detour_for(ticket_target(ticket), &ticket->client) : detour;
}

enum detour forwarded_start(struct ticket *ticket)
{
    struct service *service = ticket->service;
    uint64_t now = service->conductor->now;
    enum detour detour = obstacle(ticket);
    struct held *held;

    if (detour != NO_DETOUR)
        return detour;
    if (!kernel_lane_take_port(ticket, &(struct syn_numbers){}).port)
        return DETOUR_NO_SOURCE_PORT;
    detour = launch(ticket);
    if (detour != NO_DETOUR) {
        port_pool_give(ticket->pool, ticket->port, (struct port_history){}, now);
        ticket->pool = NULL;
        return detour;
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
    return NO_DETOUR;
}

bool forwarded_carry(struct ticket *ticket, struct datagram datagram)
{
    struct conductor *conductor = ticket->service->conductor;

    if (ticket->session && ticket->session->facts.overtaken) {
        ticket->service->totals.datagrams_dropped++;
        return true;
    }
    describe_cargo(conductor, 1, datagram.size);
    if (ticket_order(ticket, ORDER_CARRY) != ORDER_DONE) {
        flow_watch_abort(ticket, ENDING_FINISHED);
        return false;
    }
    send_to_backend(ticket, datagram);
    if (ticket->session) {
        ticket->session->facts.quiet_tries = 0;
        ticket_set_timer(ticket, conductor->now);
    }
    return true;
}

void forwarded_untrack(const struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;

    kernel_lane_untrack(conductor, &ticket->client,
                        topology_way_to(&conductor->topology, &ticket->client));
}

bool forwarded_entrust(struct ticket *ticket, bool in_any_case)
{
    struct conductor *conductor = ticket->service->conductor;

    conntrack_flush(&conductor->conntrack);
    injector_flush(&conductor->injector);
    conductor->programs.order->datagrams = in_any_case ? UNLIMITED : ticket->session->facts.read;
    return ticket_order(ticket, ORDER_ENTRUST) == ORDER_DONE;
}

/* Returns whether the session needs the daemon no more. */
static bool try_to_entrust(struct ticket *ticket)
{
    struct session_facts *facts = &ticket->session->facts;
    bool behind = ticket->service->conductor->sessions.behind;

    facts->entrust_tries++;
    facts->quiet_tries += !behind;
    if (facts->overtaken)
        return !behind || facts->entrust_tries > 2 * ENTRUST_TRIES_MAX;
    if (facts->entrust_tries < ENTRUST_TRIES_MAX)
        return forwarded_entrust(ticket, facts->quiet_tries > QUIET_TRIES_MAX);
    facts->overtaken = forwarded_entrust(ticket, true);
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
    uint64_t now = ticket->service->conductor->now;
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
    const struct flow *flow = &conductor->programs.order->flow;
    struct backend *backend = ticket_target(ticket);

    if (ticket->session && try_to_entrust(ticket))
        session_detach(ticket);
    flow_watch_review(ticket);
    if (ticket->phase != PHASE_FORWARDED)
        return;
    if (ticket->session) {
        ticket_set_timer(ticket, conductor->now + 1);
        return;
    }

    struct session_activity activity = activity_of(ticket, flow);
    bool on_trial = backend->sched.failing && !activity.heard_at &&
                    conductor->now < activity.started + SCHED_REST_MS;

    if (!running_review(ticket, &activity))
        flow_watch_abort(ticket, ticket->ending);
    else if (on_trial && ticket->phase == PHASE_FORWARDED)
        ticket_set_timer(ticket, MIN(ticket->timer.node.key, conductor->now + HANDSHAKE_PROMPT_MS));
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
    struct way way = topology_way_to(&conductor->topology, &report->tuple);
    size_t step = oversize->segment_size ? oversize->segment_size : oversize->size;

    if (!way.hop)
        return;
    if (oversize->offset || oversize->more) {
        inject_piece(
            &conductor->injector, way, &report->tuple,
            (struct payload){bytes, oversize->size, IPPROTO_UDP, traits,
                             &(struct piece){oversize->id, oversize->offset, oversize->more}});
        return;
    }
    for (size_t at = UDP_HEADER_SIZE; at < oversize->size; at += step)
        send_datagram(conductor, &report->tuple, traits,
                      (struct datagram){bytes + at, MIN(step, oversize->size - at), 0});
}
