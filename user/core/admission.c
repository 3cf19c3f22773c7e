#include "core/admission.h"

#include <errno.h>
#include <sys/param.h>

#include "core/dispatch.h"
#include "datapath/access.h"
#include "datapath/datapath.h"
#include "health/monitor.h"

/* The client takes a hold for round-trip time, and sets its retransmission timeout by it. */
#define HOLD_MS 100

void admission_refuse(struct ticket *ticket, enum refusal refusal)
{
    service_count_refusal(ticket->service, refusal);
    ticket->refusal = refusal;
    ticket_cut(ticket, ENDING_REFUSED);
}

void admission_abandon(struct ticket *ticket)
{
    ticket->service->totals.abandoned++;
    ticket_end(ticket, ENDING_ABANDONED);
}

/* The clock is rounded down, so one more millisecond makes a timeout never early. */
uint64_t admission_queue_deadline(const struct ticket *ticket)
{
    uint32_t timeout = ticket->service->config->queue_timeout;

    return timeout == UNLIMITED ? NEVER : ticket->sched.arrived + timeout + 1;
}

void admission_on_queue_timeout(struct ticket *ticket)
{
    admission_refuse(ticket, REFUSAL_QUEUE_TIMEOUT);
}

/* When the first in line has waited longer than a hold, so will one who joins behind it. */
static bool wait_will_be_long(const struct service *service)
{
    const struct sched_ticket *first = queue_first(&service->sched.queue);

    return first && sched_has_queue(&service->sched) &&
           first->arrived + HOLD_MS < service->loop->now;
}

void admission_wait(struct ticket *ticket)
{
    struct service *service = ticket->service;
    uint64_t now = service->loop->now;
    uint64_t when = admission_queue_deadline(ticket);

    if (ticket->handshake)
        ticket->handshake->queued |= sched_has_queue(&service->sched);
    if (ticket->phase == PHASE_HELD && service->config->lane != LANE_KERNEL)
        when = MIN(when, wait_will_be_long(service) ? now : ticket->sched.arrived + HOLD_MS);
    /* Timers run after waiters are served, so a ticket with a free slot never meets this one. */
    ticket_set_timer(ticket, when);
    service_mark_dirty(service);
}

/* Clients that no rule names come after all that one does. */
static uint8_t level_of(const struct service_config *config, const struct address *client)
{
    const struct priority_rule *best = NULL;
    uint32_t unlisted = 0;

    for (size_t i = 0; i < config->priority_count; i++) {
        const struct priority_rule *rule = &config->priorities[i];

        unlisted = MAX(unlisted, rule->level + 1);
        if ((!best || rule->prefix.length > best->prefix.length) &&
            prefix_contains(&rule->prefix, client))
            best = rule;
    }
    return best ? best->level : unlisted;
}

enum refusal admission_join_queue(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct client_key client = client_key_for(0, &ticket->client.remote);

    ticket->sched.client = hash_bytes(&client.network, sizeof(client.network));
    ticket->sched.level = level_of(service->config, &ticket->client.remote);
    return sched_admit(&service->sched, &ticket->sched, ticket->heavy, service->loop->now);
}

enum refusal admission_take_place(struct ticket *ticket, bool proven)
{
    struct service *service = ticket->service;
    enum refusal refusal;

    while (!ticket->owns_place) {
        enum take take = places_take(&service->state->places, service->all->places, &refusal);

        if (take == TAKE_FULL && !(proven && flood_make_room(service)))
            return refusal;
        ticket->owns_place = take == TAKE_DONE;
    }
    return ADMITTED;
}

static enum refusal admit_client(struct ticket *ticket)
{
    const struct service *service = ticket->service;
    struct programs *programs = &service->datapath->programs;
    bool named_by_proxy = ticket->handshake && ticket->handshake->has_header;

    if (access_denies(programs, service->index, service->config, &ticket->client.remote,
                      !named_by_proxy))
        return REFUSAL_DENIED;
    if (service->config->max_per_client == UNLIMITED)
        return ADMITTED;
    ticket->counts_for_client =
        client_count_take(programs, service->index, &ticket->client.remote) == 0;
    return ticket->counts_for_client ? ADMITTED : REFUSAL_CLIENT_FULL;
}

enum refusal admission_admit(struct ticket *ticket, bool proven)
{
    enum refusal refusal = admit_client(ticket);

    refusal = refusal == ADMITTED ? admission_take_place(ticket, proven) : refusal;
    if (refusal != ADMITTED || ticket->sched.state != TICKET_IDLE)
        return refusal;
    do
        refusal = admission_join_queue(ticket);
    while (refusal != ADMITTED && proven && flood_make_room(ticket->service));
    return refusal;
}

static void count_client(struct ticket *ticket, void *)
{
    const struct service *service = ticket->service;

    if (ticket_is(ticket, ON_KERNEL_LANE))
        flow_count_client(ticket_flow(ticket));
    else if (ticket_is(ticket, IS_QUEUED | ON_RELAY_LANE) && ticket->phase != PHASE_HELD &&
             !ticket->counts_for_client)
        ticket->counts_for_client = client_count_add(&service->datapath->programs, service->index,
                                                     &ticket->client.remote) == 0;
}

void admission_count_clients(struct service *service)
{
    tickets_walk(service->tickets, (struct ticket_walk){.visit = count_client, .service = service});
}

static void blame_and_retry(struct ticket *ticket, const char *cause, bool patient)
{
    struct service *service = ticket->service;
    struct backend *backend = ticket_target(ticket);

    ticket_step(ticket, EVENT_RETRY, NEVER);

    bool again =
        sched_fail(&service->sched, &ticket->sched, &backend->sched, patient, service->loop->now);

    health_connect_failed(backend, cause);
    if (again && !service->all->stopping)
        admission_wait(ticket);
    else
        admission_refuse(ticket, REFUSAL_BACKEND_FAILED);
}

void admission_retry(struct ticket *ticket, const char *cause)
{
    blame_and_retry(ticket, cause,
                    health_back_off_after_failure(ticket_target(ticket), ticket_now(ticket)));
}

static void retry_without_blame(struct ticket *ticket)
{
    struct service *service = ticket->service;

    ticket_step(ticket, EVENT_RETRY, NEVER);
    sched_put_back(&service->sched, &ticket->sched);
    if (service->all->stopping)
        ticket_cut(ticket, ENDING_STOPPED);
    else if (service->loop->now >= admission_queue_deadline(ticket))
        admission_refuse(ticket, REFUSAL_QUEUE_TIMEOUT);
    else
        admission_wait(ticket);
}

/* A full accept queue turns connects away, which is a fault only if none gets in for long. */
static void retry_unaccepted(struct ticket *ticket, uint64_t since)
{
    struct backend *backend = ticket_target(ticket);
    struct service *service = ticket->service;

    if (backend->health.connects.succeeded_at > since ||
        service->loop->now < since + service->config->connect_timeout) {
        health_back_off_after_busy(backend);
        retry_without_blame(ticket);
    } else {
        blame_and_retry(ticket, "did not answer within ConnectTimeout",
                        health_back_off_after_failure(backend, since));
    }
}

void admission_connect_timed_out(struct ticket *ticket)
{
    uint64_t now = ticket_now(ticket);

    if (now > ticket->timer.node.key + LATE_TIMER_MS)
        retry_without_blame(ticket);
    else
        retry_unaccepted(ticket, now - MIN(now, ticket->service->config->connect_timeout));
}

void admission_connect_failed(struct ticket *ticket, int error)
{
    struct backend *backend = ticket_target(ticket);
    struct connect_history *connects = &backend->health.connects;

    if (error == -EBUSY) {
        if (!connects->busy_since)
            connects->busy_since = ticket_now(ticket);
        retry_unaccepted(ticket, connects->busy_since);
    } else if (error_is_local_shortage(error, path_lacks_route(backend))) {
        health_back_off_after_shortage(backend, error);
        retry_without_blame(ticket);
    } else {
        admission_retry(ticket,
                        error == -ECONNREFUSED ? "refused the connection" : "is unreachable");
    }
}

static void serve(struct ticket *ticket)
{
    struct service *service = ticket->service;
    const struct backend *sorter = backend_of_sched(ticket->sched.sorter);

    ticket->waited = (uint32_t)MIN(service->loop->now - ticket->sched.arrived, UINT32_MAX);
    if (!ticket->sched.failures)
        histogram_add(&service->totals.waits, ticket->waited);
    if (sorter && sorter->sched.terms.out)
        sched_change_sorter(&service->sched, &ticket->sched, service->loop->now);

    struct backend *target = ticket_target(ticket);

    /* Only a sorter can be either: it was chosen when the ticket arrived. */
    if (target->sched.terms.paused)
        retry_without_blame(ticket);
    else if (health_is_down(target))
        admission_refuse(ticket, REFUSAL_BACKEND_FAILED);
    else if (path_of(target)->loops)
        blame_and_retry(ticket, "is this service's own address", false);
    else
        ticket_start(ticket);
}

void admission_dispatch(struct services *services)
{
    while (services->dirty) {
        struct service *service = services->dirty;
        struct sched_ticket *next;

        services->dirty = service->next_dirty;
        while ((next = sched_next(&service->sched, services->loop->now)))
            serve(CONTAINER_OF(next, struct ticket, sched));
        service->dirty = false;

        bool has_waiters = service->sched.queue.occupied || service->starved;

        services->with_waiters += has_waiters - service->has_waiters;
        service->has_waiters = has_waiters;
        timer_set(services->loop, &service->sched_timer,
                  sched_next_change(&service->sched, services->loop->now));
    }
}
