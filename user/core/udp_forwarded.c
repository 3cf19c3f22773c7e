#include "core/udp_forwarded.h"

#include <sys/param.h>

#include "core/flow_watch.h"
#include "core/kernel_lane.h"
#include "core/udp_running.h"
#include "datapath/datapath.h"

/* A datagram that the firewall or a full socket has dropped would be waited for forever. */
#define QUIET_TRIES_MAX 20
#define OFFLOAD_TRIES_MAX 1024

/* The forwarder's clock runs on while the daemon's `now` stands still: about an hour. */
#define TICKS_AHEAD_MAX (1U << 22)

#define IPV6_MTU_LEAST 1280
#define IPV6_AND_TCP_HEADERS (sizeof(struct ip6_hdr) + sizeof(struct tcp_header))

static void send_datagram(struct datapath *datapath, const struct tuple *to,
                          struct ip_traits traits, struct datagram datagram)
{
    struct route route = topology_route_to(&datapath->topology, to);

    /* Routers fragment no IPv6, and only the client hears of a narrow one beyond the gateway. */
    if (datagram.fragment_size)
        route.mss =
            MIN(route.mss, MAX(datagram.fragment_size, IPV6_MTU_LEAST) - IPV6_AND_TCP_HEADERS);

    uint32_t id = 0;

    if (address_is_ipv4(&to->remote))
        id = __sync_fetch_and_add(&datapath->programs.doorbell->fragment_id, 1);
    else if (datagram.size > route.mss)
        id = arc4random();
    if (route.hop)
        inject_datagram(&datapath->injector, route, to, traits, id, datagram.data, datagram.size);
}

static void send_to_backend(const struct ticket *ticket, struct datagram datagram)
{
    const struct tuple back = port_pool_tuple(ticket->pool, ticket->port);
    struct ip_traits traits = {.ttl = DEFAULT_TTL};

    if (ticket->session)
        traits = (struct ip_traits){ticket->session->state.metadata.ip_first_word,
                                    ticket->session->state.metadata.ttl - 1};
    send_datagram(ticket->service->datapath, &back, traits, datagram);
}

static enum relay_reason launch(struct ticket *ticket)
{
    struct datagram_count buffered = {ticket->session->buffered_count,
                                      ticket->session->buffered_bytes,
                                      flow_ticks(ticket_now(ticket))};
    struct flow_plan plan;
    enum relay_reason reason = kernel_lane_plan(ticket, &plan);

    if (reason != NO_RELAY_REASON)
        return reason;
    plan.replies = MIN(ticket->service->config->replies, REPLIES_UNCOUNTED);
    if (flow_open_session(ticket_flow(ticket), &plan, ticket->hops, buffered,
                          ticket->counts_for_client))
        return RELAY_REASON_TABLE_FULL;
    ticket->owns_place = ticket->owns_flow = ticket->counts_for_client = false;
    return NO_RELAY_REASON;
}

static enum relay_reason obstacle(struct ticket *ticket)
{
    const struct datagram_metadata *metadata = &ticket->session->state.metadata;
    enum relay_reason reason = metadata->relay_reason;

    if (ticket->service->config->lane == LANE_RELAY && reason != RELAY_REASON_NO_EBPF)
        return RELAY_REASON_CONFIGURED;
    if (reason == NO_RELAY_REASON)
        reason =
            datapath_judge_arrival(ticket->service->datapath, &ticket->client, metadata->ifindex);
    return reason == NO_RELAY_REASON ? path_relay_reason_for(ticket_target(ticket), &ticket->client)
                                     : reason;
}

enum relay_reason forwarded_start(struct ticket *ticket)
{
    struct service *service = ticket->service;
    uint64_t now = service->loop->now;
    enum relay_reason reason = obstacle(ticket);
    struct buffered *buffered;

    if (reason != NO_RELAY_REASON)
        return reason;
    if (!ticket_take_port(ticket, &(struct syn_numbers){}).port)
        return RELAY_REASON_NO_SOURCE_PORT;
    reason = launch(ticket);
    if (reason != NO_RELAY_REASON) {
        ticket_drop_port(ticket, (struct port_history){});
        return reason;
    }
    while ((buffered = session_next_buffered(ticket))) {
        send_to_backend(ticket, buffered->datagram);
        free(buffered);
    }
    service->totals.served.kernel++;
    ticket_target(ticket)->served++;
    ticket_step(ticket, EVENT_LAUNCHED, now);
    if (service->config->replies == 0)
        forwarded_cut(ticket, ENDING_FINISHED);
    return NO_RELAY_REASON;
}

bool forwarded_carry(struct ticket *ticket, struct datagram datagram)
{
    if (ticket->session && ticket->session->state.overtaken) {
        ticket->service->totals.datagrams_dropped++;
        return true;
    }
    if (flow_count_datagrams(
            ticket_flow(ticket),
            (struct datagram_count){1, datagram.size, flow_ticks(ticket_now(ticket))})) {
        forwarded_cut(ticket, ENDING_FINISHED);
        return false;
    }
    send_to_backend(ticket, datagram);
    if (ticket->session) {
        ticket->session->state.quiet_tries = 0;
        ticket_set_timer(ticket, ticket_now(ticket));
    }
    return true;
}

bool forwarded_offload(struct ticket *ticket, bool in_any_case)
{
    datapath_flush(ticket->service->datapath);
    return flow_offload(ticket_flow(ticket),
                        in_any_case ? UNLIMITED : ticket->session->state.read) == 0;
}

/* Returns whether the session needs the daemon no more. */
static bool try_to_offload(struct ticket *ticket)
{
    struct session_state *state = &ticket->session->state;
    bool behind = ticket->service->all->sessions->behind;

    state->offload_tries++;
    state->quiet_tries += !behind;
    if (state->overtaken)
        return !behind || state->offload_tries > 2 * OFFLOAD_TRIES_MAX;
    if (state->offload_tries < OFFLOAD_TRIES_MAX)
        return forwarded_offload(ticket, state->quiet_tries > QUIET_TRIES_MAX);
    state->overtaken = forwarded_offload(ticket, true);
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
    uint64_t now = ticket_now(ticket);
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
    struct flow flow;
    struct backend *backend = ticket_target(ticket);

    if (ticket->session && try_to_offload(ticket))
        session_detach(ticket);
    if (!flow_watch_review(ticket, &flow))
        return;
    if (ticket->session) {
        ticket_set_timer(ticket, ticket_now(ticket) + 1);
        return;
    }

    struct session_activity activity = activity_of(ticket, &flow);
    bool on_trial = backend->sched.failing && !activity.heard_at &&
                    ticket_now(ticket) < activity.started + SCHED_BACKOFF_MS;

    if (!running_review(ticket, &activity))
        forwarded_cut(ticket, ticket->ending);
    else if (on_trial && ticket->phase == PHASE_UDP_FORWARDED)
        ticket_set_timer(ticket,
                         MIN(ticket->timer.node.key, ticket_now(ticket) + HANDSHAKE_PROMPT_MS));
}

void forwarded_cut(struct ticket *ticket, enum ending ending)
{
    struct flow flow;

    ticket->ending = ending;
    if (flow_abort(ticket_flow(ticket), &flow))
        flow_watch_review(ticket, &flow);
    else
        forwarded_on_end(ticket, &flow);
}

struct relay_traffic forwarded_traffic(const struct ticket *ticket, const struct flow *flow)
{
    struct relay_traffic traffic = flow_watch_traffic(ticket, flow);

    /* No SYN or FIN is among these bytes. */
    traffic.from_client = flow ? flow->client.bytes : 0;
    traffic.from_backend = flow ? flow->backend.bytes : 0;
    return traffic;
}

void forwarded_on_end(struct ticket *ticket, const struct flow *flow)
{
    if (!flow) {
        ticket->linger_ms = 0;
        ticket_finish(ticket);
        return;
    }

    struct session_activity activity = activity_of(ticket, flow);

    running_end(ticket, &activity, flow);
}

void forwarded_on_oversize(struct datapath *datapath, const struct report *report)
{
    const struct oversize *oversize = &report->oversize;
    const unsigned char *bytes = (const unsigned char *)(report + 1);
    struct ip_traits traits = {oversize->ip_first_word, oversize->ttl};
    struct route route = topology_route_to(&datapath->topology, &report->tuple);
    size_t step = oversize->segment_size ?: oversize->size;

    if (!route.hop)
        return;
    if (oversize->offset || oversize->more) {
        inject_fragment(
            &datapath->injector, route, &report->tuple,
            (struct payload){bytes, oversize->size, IPPROTO_UDP, traits,
                             &(struct piece){oversize->id, oversize->offset, oversize->more}});
        return;
    }
    for (size_t at = UDP_HEADER_SIZE; at < oversize->size; at += step)
        send_datagram(datapath, &report->tuple, traits,
                      (struct datagram){bytes + at, MIN(step, oversize->size - at), 0});
}
