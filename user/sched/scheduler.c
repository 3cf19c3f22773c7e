#include "sched/scheduler.h"

#include <sys/param.h>

#include "base/memory.h"

void sched_init(struct sched_service *service)
{
    *service = (struct sched_service){.max_queue = UNLIMITED};
    group_init(&service->directors);
    group_init(&service->sorters);
    service->sorters.ignores_pauses = true;
    queue_init(&service->queue);
}

void sched_free(struct sched_service *service)
{
    group_free(&service->directors);
    group_free(&service->sorters);
    queue_free(&service->queue);
    heap_free(&service->awaiting_sorter);
}

void sched_number(struct sched_service *service, struct sched_ticket *ticket, uint64_t now)
{
    *ticket = (struct sched_ticket){.number = ++service->arrivals, .arrived = now};
}

bool sched_has_queue(const struct sched_service *service)
{
    return service->waiting > group_free_slots(&service->directors, service->spill_after == 0);
}

static void begin_waiting(struct sched_service *service, struct sched_ticket *ticket)
{
    ticket->state = TICKET_WAITING;
    service->waiting++;
    queue_set_ready(&service->queue, ticket, true);
}

static struct sched_backend *take_sorter(struct sched_service *service,
                                         const struct sched_ticket *ticket, uint64_t now)
{
    return group_take(&service->sorters, ticket->client, false, now);
}

enum refusal sched_admit(struct sched_service *service, struct sched_ticket *ticket, bool heavy,
                         uint64_t now)
{
    group_end_backoffs(&service->directors, now);
    group_end_backoffs(&service->sorters, now);
    if (heavy && !group_free_slots(&service->sorters, false))
        return REFUSAL_SORTERS_FULL;
    /* Tickets that a free slot is about to take are not in the queue. */
    if (service->waiting >=
        group_slots_after_pauses(&service->directors, service->spill_after == 0) +
            service->max_queue + service->slots_on_trial)
        return REFUSAL_QUEUE_FULL;
    if (heavy)
        ticket->sorter = take_sorter(service, ticket, now);
    queue_join(&service->queue, ticket);
    begin_waiting(service, ticket);
    return ADMITTED;
}

static void stop_awaiting_sorter(struct sched_service *service, struct sched_ticket *ticket)
{
    if (ticket->awaits_sorter)
        heap_remove(&service->awaiting_sorter, &ticket->node);
    ticket->awaits_sorter = false;
}

void sched_set_ready(struct sched_service *service, struct sched_ticket *ticket, bool ready)
{
    stop_awaiting_sorter(service, ticket);
    if (ticket->state == TICKET_WAITING)
        queue_set_ready(&service->queue, ticket, ready);
}

void sched_review_sorters(struct sched_service *service)
{
    while (service->awaiting_sorter.count)
        sched_set_ready(
            service, CONTAINER_OF(heap_first(&service->awaiting_sorter), struct sched_ticket, node),
            true);
}

/* Sets aside those whose sorter is paused, so that they hold up nobody else. */
static struct sched_ticket *first_able(struct sched_service *service, uint64_t now)
{
    struct sched_ticket *ticket;

    while ((ticket = queue_first(&service->queue)) && ticket->sorter &&
           ticket->sorter->terms.paused) {
        sched_change_sorter(service, ticket, now);
        if (!ticket->sorter->terms.paused)
            break;
        queue_set_ready(&service->queue, ticket, false);
        heap_put(&service->awaiting_sorter, &ticket->node, ticket->node.key);
        ticket->awaits_sorter = true;
    }
    return ticket;
}

struct sched_ticket *sched_next(struct sched_service *service, uint64_t now)
{
    struct sched_ticket *ticket = first_able(service, now);

    if (!ticket)
        return NULL;
    ticket->director = group_take(&service->directors, ticket->client,
                                  now >= ticket->arrived + service->spill_after, now);
    if (!ticket->director)
        return NULL;
    queue_leave(&service->queue, ticket, true);
    service->waiting--;
    service->running++;
    ticket->state = TICKET_RUNNING;
    return ticket;
}

uint64_t sched_next_change(const struct sched_service *service, uint64_t now)
{
    const struct sched_ticket *first = queue_first(&service->queue);
    const struct sched_backend *in_backoff = service->directors.in_backoff;
    uint64_t when = first && in_backoff ? in_backoff->backoff_until : UINT64_MAX;

    if (first && first->arrived + service->spill_after > now)
        when = MIN(when, first->arrived + service->spill_after);
    return when;
}

void sched_change_sorter(struct sched_service *service, struct sched_ticket *ticket, uint64_t now)
{
    struct sched_backend *other = take_sorter(service, ticket, now);

    if (!other)
        return;
    group_add_running(ticket->sorter, -1);
    ticket->sorter = other;
}

void sched_adopt(struct sched_service *service, struct sched_ticket *ticket)
{
    service->arrivals = MAX(service->arrivals, ticket->number);
    service->waiting += ticket->state == TICKET_WAITING;
    service->running += ticket->state == TICKET_RUNNING;
    if (ticket->state == TICKET_WAITING)
        queue_adopt(&service->queue, ticket);
    group_add_running(ticket->director, +1);
    group_add_running(ticket->sorter, +1);
}

void sched_release(struct sched_service *service, struct sched_ticket *ticket)
{
    stop_awaiting_sorter(service, ticket);
    if (ticket->state == TICKET_WAITING)
        queue_leave(&service->queue, ticket, false);
    service->waiting -= ticket->state == TICKET_WAITING;
    service->running -= ticket->state == TICKET_RUNNING;
    group_add_running(ticket->director, -1);
    group_add_running(ticket->sorter, -1);
    ticket->director = ticket->sorter = NULL;
    ticket->state = TICKET_IDLE;
}

void sched_put_back(struct sched_service *service, struct sched_ticket *ticket)
{
    group_add_running(ticket->director, -1);
    ticket->director = NULL;
    ticket->failures = MAX(ticket->failures, 1);
    service->running--;
    begin_waiting(service, ticket);
}

void sched_blame(struct sched_backend *backend, uint64_t now)
{
    group_set_failing(backend, true);
    group_set_backoff(backend, now + SCHED_BACKOFF_MS);
}

bool sched_fail(struct sched_service *service, struct sched_ticket *ticket,
                struct sched_backend *backend, bool patient, uint64_t now)
{
    struct sched_group *group = backend->group;
    struct sched_backend *sorter = ticket->sorter;

    sched_blame(backend, now);
    sched_release(service, ticket);
    ticket->failures = MIN(ticket->failures + 1, SCHED_TRIES_MAX);
    if (!patient && !group->healthy && ticket->failures >= MIN(group->usable, SCHED_TRIES_MAX))
        return false;
    if (sorter == backend) {
        sorter = take_sorter(service, ticket, now);
        if (!sorter)
            return false;
    } else {
        group_add_running(sorter, +1);
    }
    ticket->sorter = sorter;
    begin_waiting(service, ticket);
    return true;
}

void sched_succeed(struct sched_backend *backend)
{
    if (!backend->failing)
        return;
    group_set_failing(backend, false);
    group_set_backoff(backend, 0);
}
