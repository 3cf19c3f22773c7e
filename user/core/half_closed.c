#include "core/half_closed.h"

#include <sys/param.h>
#include <utlist.h>

#include "core/dispatch.h"
#include "core/flow_watch.h"
#include "core/idle.h"

#define SILENCE_MS 1500
#define POLL_MS 200
#define CUTS_PER_POLL 2048

static bool backend_has_closed(const struct ticket *ticket, const struct flow *flow)
{
    if (!flow)
        return relay_closed_side(ticket->relay) == RELAY_BACKEND;
    return flow->marks & MARK_FIN_ACKED << 1 && !flow_end_has_closed(flow, false);
}

static bool is_acknowledged(const struct ticket *ticket, const struct flow *flow)
{
    return flow ? flow->client.acked == flow->client.sent : relay_is_acknowledged(ticket->relay);
}

static bool is_auto(const struct ticket *ticket)
{
    return ticket->service->config->half_closed_timeout == DURATION_AUTO;
}

static uint64_t due_time(const struct ticket *ticket, const struct flow *flow)
{
    uint32_t timeout = ticket->service->config->half_closed_timeout;

    if (timeout == UNLIMITED || !backend_has_closed(ticket, flow))
        return NEVER;

    struct relay_traffic traffic = ticket_traffic(ticket, flow);

    if (!is_auto(ticket))
        return traffic.active + timeout + CLOCK_SLACK_MS;
    /* A backend that takes data after its FIN is still reading. */
    return traffic.client_spoke_last ? NEVER : traffic.active + SILENCE_MS;
}

/* Like that, but with what has moved inside the relay's sockets, and only once all has arrived. */
static uint64_t checked_due_time(struct ticket *ticket, const struct flow *flow)
{
    uint64_t now = ticket_now(ticket);
    uint64_t due = due_time(ticket, flow);

    if (due <= now && !flow) {
        relay_note_progress(ticket->relay);
        due = due_time(ticket, flow);
    }
    return due <= now && !is_acknowledged(ticket, flow) ? now + SILENCE_MS / 2 : due;
}

void half_closed_retime(struct ticket *ticket, const struct flow *flow)
{
    if (!half_closed_is_listed(ticket) || !is_auto(ticket))
        ticket_set_timer_sooner(ticket, due_time(ticket, flow));
}

void half_closed_unlist(struct ticket *ticket)
{
    if (!half_closed_is_listed(ticket))
        return;
    DL_DELETE(ticket->service->half_closed.tickets, ticket);
    ticket->prev = NULL;
}

static uint64_t refusals_of(const struct service *service)
{
    static const enum refusal for_want_of_room[] = {REFUSAL_CONDUCTOR_FULL, REFUSAL_SERVICE_FULL,
                                                    REFUSAL_CLIENT_FULL, REFUSAL_SORTERS_FULL,
                                                    REFUSAL_QUEUE_FULL};
    uint64_t total = 0;

    for (size_t i = 0; i < ARRAY_SIZE(for_want_of_room); i++)
        total += READ_ONCE(service->state->refused[for_want_of_room[i]]);
    return total;
}

static void take_back(struct ticket *ticket)
{
    struct flow current;
    const struct flow *flow = ticket->relay ? NULL : &current;

    half_closed_unlist(ticket);
    if (!ticket_is(ticket, IS_ESTABLISHED) || (flow && !flow_watch_review(ticket, &current)))
        return;

    uint64_t due = checked_due_time(ticket, flow);

    if (due <= ticket_now(ticket))
        ticket_cut(ticket, ENDING_HALF_CLOSED);
    else
        ticket_set_timer_sooner(ticket, due);
}

static void on_poll(struct timer *timer)
{
    struct service *service = CONTAINER_OF(timer, struct service, half_closed.timer);
    struct half_closed *list = &service->half_closed;
    uint64_t refusals = refusals_of(service);
    uint64_t wanted = service->sched.waiting + refusals - list->refusals_seen;

    list->refusals_seen = refusals;
    for (wanted = MIN(wanted, CUTS_PER_POLL); wanted && list->tickets; wanted--)
        take_back(list->tickets);
    if (list->tickets)
        timer_set(service->loop, timer, service->loop->now + POLL_MS);
}

static void list_it(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct half_closed *list = &service->half_closed;

    DL_APPEND(list->tickets, ticket);
    if (timer_is_set(&list->timer))
        return;
    list->refusals_seen = refusals_of(service);
    list->timer.fire = on_poll;
    timer_set(service->loop, &list->timer, service->loop->now);
}

uint64_t half_closed_judge(struct ticket *ticket, const struct flow *flow)
{
    uint64_t due = checked_due_time(ticket, flow);

    if (due > ticket_now(ticket)) {
        half_closed_unlist(ticket);
        return due;
    }
    if (!is_auto(ticket)) {
        ticket_cut(ticket, ENDING_HALF_CLOSED);
        return 0;
    }
    if (!half_closed_is_listed(ticket))
        list_it(ticket);
    return NEVER;
}
