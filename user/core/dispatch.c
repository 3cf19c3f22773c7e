#include "core/dispatch.h"

#include "base/memory.h"
#include "core/absorb.h"
#include "core/admission.h"
#include "core/arrival.h"
#include "core/closing.h"
#include "core/confirm.h"
#include "core/flow_watch.h"
#include "core/half_closed.h"
#include "core/idle.h"
#include "core/kernel_lane.h"
#include "core/relay_lane.h"
#include "core/slab.h"
#include "core/udp_forwarded.h"
#include "core/udp_relayed.h"
#include "datapath/datapath.h"

/* Resets the connection of a broken ticket, in whatever state that is. */
static void discard(struct ticket *ticket)
{
    struct flow flow;

    if (ticket->pool && flow_recall(ticket_flow(ticket), &flow) == 0) {
        ticket->owns_place = ticket->owns_flow = true;
    } else if (ticket->pool && flow_abort(ticket_flow(ticket), &flow) == 0 &&
               ticket->client.protocol == IPPROTO_TCP) {
        inject_resets(&ticket->service->datapath->injector, &ticket->client, &flow);
    }
    ticket_end(ticket, ENDING_KILLED);
}

static void fire_now(struct ticket *ticket)
{
    ticket_set_timer(ticket, ticket_now(ticket));
}

static const struct {
    void (*timer)(struct ticket *ticket);
    void (*cut)(struct ticket *ticket, enum ending ending);
    void (*start)(struct ticket *ticket);
    void (*flow_end)(struct ticket *ticket, const struct flow *flow);
    /* A phase may do without these. */
    void (*segment)(struct ticket *ticket, const struct tuple *back, const struct answer *segment);
    void (*retime)(struct ticket *ticket);
    struct relay_traffic (*traffic)(const struct ticket *ticket, const struct flow *flow);
} handlers[PHASE_COUNT] = {
    [PHASE_HELD] = {.timer = arrival_on_hold_timer,
                    .cut = arrival_reset_held,
                    .start = kernel_lane_start},
    [PHASE_HANDSHAKE] = {.timer = arrival_on_handshake_timer, .cut = ticket_end},
    [PHASE_PROXY_HEADER] = {.timer = arrival_on_header_timer, .cut = ticket_end},
    [PHASE_WAITING] = {.timer = admission_on_queue_timeout,
                       .cut = ticket_end,
                       .start = relay_lane_start},
    [PHASE_CONNECTING] = {.timer = kernel_lane_on_timer,
                          .cut = kernel_lane_cut,
                          .flow_end = flow_watch_on_end,
                          .segment = kernel_lane_on_segment,
                          .traffic = flow_watch_traffic},
    [PHASE_ANSWERED] = {.timer = flow_watch_on_answered_timer,
                        .cut = flow_watch_cut,
                        .flow_end = flow_watch_on_end,
                        .traffic = flow_watch_traffic},
    [PHASE_FORWARDED] = {.timer = flow_watch_on_idle_timer,
                         .cut = flow_watch_cut,
                         .flow_end = flow_watch_on_end,
                         .retime = idle_retime,
                         .traffic = flow_watch_traffic},
    [PHASE_DIALING] = {.timer = relay_lane_on_dial_timer, .cut = closing_begin_relay},
    [PHASE_RELAYING] = {.timer = relay_lane_on_timer,
                        .cut = closing_begin_relay,
                        .retime = relay_lane_retime},
    [PHASE_UDP_WAITING] = {.timer = admission_on_queue_timeout,
                           .cut = session_turn_away,
                           .start = session_start,
                           .retime = admission_wait},
    [PHASE_UDP_FORWARDED] = {.timer = forwarded_on_timer,
                             .cut = forwarded_cut,
                             .flow_end = forwarded_on_end,
                             .retime = fire_now,
                             .traffic = forwarded_traffic},
    [PHASE_UDP_RELAYING] = {.timer = relayed_on_timer,
                            .cut = relayed_end,
                            .retime = fire_now,
                            .traffic = relayed_traffic},
    [PHASE_ABSORBING] = {.timer = absorb_on_timer, .segment = absorb_on_segment},
    [PHASE_CONFIRMING] = {.timer = confirm_on_timer, .segment = confirm_on_segment},
    [PHASE_HOLDING] = {.timer = ticket_finish},
    [PHASE_BROKEN] = {.timer = discard},
};

#define DISPATCH(handler, ticket, ...)                                                             \
    (handlers[(ticket)->phase].handler                                                             \
         ? handlers[(ticket)->phase].handler(ticket __VA_OPT__(, ) __VA_ARGS__)                    \
         : ticket_break(ticket, #handler))

void dispatch_timer(struct timer *timer)
{
    struct ticket *ticket = CONTAINER_OF(timer, struct ticket, timer);
    struct tickets *tickets = ticket->service->tickets;
    uint32_t id = ticket->id;

    if (ticket_check(ticket))
        DISPATCH(timer, ticket);
    ticket_pack(tickets, id);
}

void ticket_start(struct ticket *ticket)
{
    DISPATCH(start, ticket);
}

void ticket_cut(struct ticket *ticket, enum ending ending)
{
    DISPATCH(cut, ticket, ending);
}

void ticket_on_flow_end(struct ticket *ticket, const struct flow *flow)
{
    if (!flow || flow->state == FLOW_FINISHED || flow->state == FLOW_DELETED)
        ticket->ending = ENDING_FINISHED;
    else if (flow->state == FLOW_BACKEND_RESET)
        ticket->ending = ENDING_BACKEND_RESET;
    else if (flow->state == FLOW_CLIENT_RESET)
        ticket->ending = flow->marks & MARK_OPENED ? ENDING_CLIENT_RESET : ENDING_ABANDONED;
    else if (flow->state == FLOW_CLIENT_FULL)
        ticket->ending = ENDING_REFUSED;
    /* Otherwise it was aborted, by a caller that has set the ending. */
    DISPATCH(flow_end, ticket, flow);
}

void ticket_retime(struct ticket *ticket)
{
    if (handlers[ticket->phase].retime)
        handlers[ticket->phase].retime(ticket);
}

struct relay_traffic ticket_traffic(const struct ticket *ticket, const struct flow *flow)
{
    if (handlers[ticket->phase].traffic)
        return handlers[ticket->phase].traffic(ticket, flow);
    if (ticket->closing)
        return (struct relay_traffic){.active = ticket->closing->active};
    return ticket->relay ? relay_traffic(ticket->relay)
                         : (struct relay_traffic){.active = ticket->sched.arrived};
}

/* A report may be older than the ticket's phase, and is then dropped. */
static void on_ticket_report(struct ticket *ticket, const struct report *report)
{
    if (report->kind == REPORT_ANSWER && handlers[ticket->phase].segment)
        handlers[ticket->phase].segment(ticket, &report->tuple, &report->answer);
    else if (!ticket_is(ticket, ON_KERNEL_LANE))
        return;
    else if (report->kind == REPORT_CLOSED)
        ticket_on_flow_end(ticket, &report->flow);
    else if (report->kind == REPORT_SLOW_ANSWER)
        backend_note_answer(ticket_target(ticket), report->flow.longest_answer);
    else if (report->kind == REPORT_PROBE_REQUEST)
        flow_watch_on_probe_request(ticket, &report->flow);
    else if (report->kind == REPORT_HALF_CLOSED && ticket->phase == PHASE_FORWARDED)
        half_closed_retime(ticket, &report->flow);
}

void dispatch_report(struct services *services, const struct report *report)
{
    struct ticket *ticket;

    switch (report->kind) {
    case REPORT_ARRIVAL:
        arrival_on_syn(services, report);
        break;
    case REPORT_LOST_RACE:
        datapath_reset_syn(services->datapath, &report->tuple, &report->arrival.syn);
        break;
    case REPORT_GAVE_UP:
        ticket = ticket_in_handshake(services->tickets, &report->tuple);
        if (ticket && ticket->generation == report->generation)
            admission_abandon(ticket);
        break;
    case REPORT_OVERSIZE:
        forwarded_on_oversize(services->datapath, report);
        break;
    default:
        ticket = ticket_find(services->tickets, report->ticket, report->generation);
        if (ticket && ticket_check(ticket))
            on_ticket_report(ticket, report);
        if (ticket)
            ticket_pack(services->tickets, report->ticket);
    }
    services->loop->events += report->kind <= REPORT_CLOSED;
}
