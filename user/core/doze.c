#include "core/doze.h"

#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "core/half_closed.h"
#include "core/phases.h"
#include "core/ticket.h"

/* A later timer fires by then, and only sets itself again. */
#define DOZE_MS_MOST (1U << 30)

/* It has no padding, since its bytes are hashed. */
struct likeness {
    struct service *service;
    struct sched_backend *director;
    struct sched_backend *sorter;
    struct port_pool *pool;
    struct address local;
    __be16 local_port;
    uint16_t client_hop;
    uint16_t backend_hop;
    uint16_t heavy;
};

struct kin {
    struct likeness likeness;
    uint32_t count;
    UT_hash_handle hh;
};

static struct kin *join_kin(struct tickets *tickets, const struct ticket *ticket)
{
    struct likeness likeness;
    struct kin *kin;

    memset(&likeness, 0, sizeof(likeness));
    likeness.service = ticket->service;
    likeness.director = ticket->sched.director;
    likeness.sorter = ticket->sched.sorter;
    likeness.pool = ticket->pool;
    likeness.local = ticket->client.local;
    likeness.local_port = ticket->client.local_port;
    likeness.client_hop = ticket->client_hop;
    likeness.backend_hop = ticket->backend_hop;
    likeness.heavy = ticket->heavy;
    HASH_FIND(hh, tickets->kins, &likeness, sizeof(likeness), kin);
    if (!kin) {
        kin = must_calloc(1, sizeof(*kin));
        kin->likeness = likeness;
        HASH_ADD(hh, tickets->kins, likeness, sizeof(likeness), kin);
    }
    kin->count++;
    return kin;
}

static void leave_kin(struct tickets *tickets, struct kin *kin)
{
    if (--kin->count)
        return;
    HASH_DEL(tickets->kins, kin);
    free(kin);
}

static uint64_t due_time(const struct dozer *dozer, uint64_t now)
{
    return now + (int32_t)(dozer->due - (uint32_t)now);
}

static void on_row_timer(struct timer *timer)
{
    struct row *row = CONTAINER_OF(timer, struct row, timer);
    struct conductor *conductor = row->conductor;
    uint64_t next = NEVER;

    for (uint32_t i = 0; i < ROW_SEATS; i++) {
        uint64_t due =
            row->seats[i].kin ? due_time(&row->seats[i].dozer, conductor->loop.now) : NEVER;

        /* Ahead of the other rows, so that few tickets are awake at once. */
        if (due <= conductor->loop.now)
            ticket_set_timer(doze_wake(conductor, row->first_id + i * POOL_KINDS), 0);
        else
            next = MIN(next, due);
    }
    timer_set(&conductor->loop, timer, next);
}

void doze_if_settled(struct conductor *conductor, uint32_t id)
{
    struct ticket_seat *seat = pool_seat(&conductor->tickets, id);
    struct ticket *ticket = seat && !seat->kin ? seat->ticket : NULL;

    if (!ticket || ticket->phase != PHASE_FORWARDED || ticket_is_session(ticket) ||
        half_closed_is_listed(ticket) || !timer_is_set(&ticket->timer))
        return;

    struct row *row = pool_row(&conductor->tickets, id);
    uint64_t due =
        MIN(MAX(ticket->timer.node.key, conductor->loop.now), conductor->loop.now + DOZE_MS_MOST);
    uint32_t probed_before_due = ticket->probes ? (uint32_t)due - ticket->probed_at : 0;

    if ((ticket->waited | probed_before_due) >> DOZER_SPAN_BITS)
        return;
    seat->kin = join_kin(&conductor->tickets, ticket);
    seat->dozer = (struct dozer){.remote = ticket->client.remote,
                                 .arrived = ticket->sched.arrived,
                                 .probes = ticket->probes,
                                 .port = ticket->port,
                                 .waited = ticket->waited,
                                 .probed_before_due = probed_before_due,
                                 .remote_port = ticket->client.remote_port,
                                 .generation = ticket->generation,
                                 .due = (uint32_t)due};
    ticket_set_timer(ticket, NEVER);
    pool_disembody(&conductor->tickets, ticket);
    row->dozing++;
    row->conductor = conductor;
    row->timer.fire = on_row_timer;
    if (!timer_is_set(&row->timer) || due < row->timer.node.key)
        timer_set(&conductor->loop, &row->timer, due);
}

struct ticket *doze_wake(struct conductor *conductor, uint32_t id)
{
    struct row *row = pool_row(&conductor->tickets, id);
    struct ticket_seat *seat = pool_seat(&conductor->tickets, id);
    const struct likeness *likeness = &seat->kin->likeness;
    const struct dozer dozer = seat->dozer;
    struct ticket *ticket = pool_embody(&conductor->tickets, id);

    *ticket = (struct ticket){.sched = {.director = likeness->director,
                                        .sorter = likeness->sorter,
                                        .arrived = dozer.arrived,
                                        .state = TICKET_RUNNING},
                              .timer.fire = phases_on_timer,
                              .service = likeness->service,
                              .client = {dozer.remote, likeness->local, dozer.remote_port,
                                         likeness->local_port, IPPROTO_TCP},
                              .pool = likeness->pool,
                              .probed_at = dozer.due - (uint32_t)dozer.probed_before_due,
                              .waited = dozer.waited,
                              .id = id,
                              .generation = dozer.generation,
                              .port = dozer.port,
                              .client_hop = likeness->client_hop,
                              .backend_hop = likeness->backend_hop,
                              .phase = PHASE_FORWARDED,
                              .probes = dozer.probes,
                              .heavy = likeness->heavy};
    leave_kin(&conductor->tickets, seat->kin);
    *seat = (struct ticket_seat){.ticket = ticket};
    ticket_set_timer(ticket, due_time(&dozer, conductor->loop.now));
    if (!--row->dozing)
        timer_set(&conductor->loop, &row->timer, NEVER);
    return ticket;
}

const struct service *doze_service(const struct kin *kin)
{
    return kin->likeness.service;
}
