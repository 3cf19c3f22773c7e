#include "core/packing.h"

#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "core/dispatch.h"
#include "core/half_closed.h"
#include "core/slab.h"

/* A later timer fires by then, and only sets itself again. */
#define PACKED_MS_MOST (1U << 30)

/* It has no padding, since its bytes are hashed. */
struct common_fields {
    struct service *service;
    struct sched_backend *director;
    struct sched_backend *sorter;
    struct port_pool *pool;
    struct address local;
    __be16 local_port;
    struct flow_hops hops;
    uint16_t heavy;
};

struct packed_group {
    struct common_fields common;
    uint32_t count;
    UT_hash_handle hh;
};

static struct packed_group *join_group(struct tickets *tickets, const struct ticket *ticket)
{
    struct common_fields common;
    struct packed_group *group;

    memset(&common, 0, sizeof(common));
    common.service = ticket->service;
    common.director = ticket->sched.director;
    common.sorter = ticket->sched.sorter;
    common.pool = ticket->pool;
    common.local = ticket->client.local;
    common.local_port = ticket->client.local_port;
    common.hops = ticket->hops;
    common.heavy = ticket->heavy;
    HASH_FIND(hh, tickets->groups, &common, sizeof(common), group);
    if (!group) {
        group = must_calloc(1, sizeof(*group));
        group->common = common;
        HASH_ADD(hh, tickets->groups, common, sizeof(common), group);
    }
    group->count++;
    return group;
}

static void leave_group(struct tickets *tickets, struct packed_group *group)
{
    if (--group->count)
        return;
    HASH_DEL(tickets->groups, group);
    free(group);
}

static uint64_t due_time(const struct packed_ticket *packed, uint64_t now)
{
    return now + (int32_t)(packed->due - (uint32_t)now);
}

static void on_row_timer(struct timer *timer)
{
    struct row *row = CONTAINER_OF(timer, struct row, timer);
    struct tickets *tickets = row->tickets;
    uint64_t next = NEVER;

    for (uint32_t i = 0; i < ROW_ENTRIES; i++) {
        uint64_t due =
            row->entries[i].group ? due_time(&row->entries[i].packed, tickets->loop->now) : NEVER;

        /* Ahead of the other rows, so that few tickets are unpacked at once. */
        if (due <= tickets->loop->now)
            ticket_set_timer(ticket_unpack(tickets, row->first_id + i * POOL_KINDS), 0);
        else
            next = MIN(next, due);
    }
    timer_set(tickets->loop, timer, next);
}

void ticket_pack(struct tickets *tickets, uint32_t id)
{
    struct slab_entry *entry = slab_entry(tickets, id);
    struct ticket *ticket = entry && !entry->group ? entry->ticket : NULL;

    if (!ticket || ticket->phase != PHASE_FORWARDED || half_closed_is_listed(ticket) ||
        !timer_is_set(&ticket->timer))
        return;

    struct row *row = slab_row(tickets, id);
    uint64_t due =
        MIN(MAX(ticket->timer.node.key, tickets->loop->now), tickets->loop->now + PACKED_MS_MOST);
    uint32_t probed_before_due = ticket->probes ? (uint32_t)due - ticket->probed_at : 0;

    if ((ticket->waited | probed_before_due) >> PACKED_SPAN_BITS)
        return;
    entry->group = join_group(tickets, ticket);
    entry->packed = (struct packed_ticket){.remote = ticket->client.remote,
                                           .arrived = ticket->sched.arrived,
                                           .probes = ticket->probes,
                                           .port = ticket->port,
                                           .waited = ticket->waited,
                                           .probed_before_due = probed_before_due,
                                           .remote_port = ticket->client.remote_port,
                                           .generation = ticket->generation,
                                           .due = (uint32_t)due};
    ticket_set_timer(ticket, NEVER);
    slab_free_ticket(tickets, ticket);
    row->packed_count++;
    row->tickets = tickets;
    row->timer.fire = on_row_timer;
    timer_set_sooner(tickets->loop, &row->timer, due);
}

struct ticket *ticket_unpack(struct tickets *tickets, uint32_t id)
{
    struct row *row = slab_row(tickets, id);
    struct slab_entry *entry = slab_entry(tickets, id);
    const struct common_fields *common = &entry->group->common;
    const struct packed_ticket packed = entry->packed;
    struct ticket *ticket = slab_allocate_ticket(tickets, id);

    *ticket = (struct ticket){.sched = {.director = common->director,
                                        .sorter = common->sorter,
                                        .arrived = packed.arrived,
                                        .state = TICKET_RUNNING},
                              .timer.fire = dispatch_timer,
                              .service = common->service,
                              .client = {packed.remote, common->local, packed.remote_port,
                                         common->local_port, IPPROTO_TCP},
                              .pool = common->pool,
                              .probed_at = packed.due - (uint32_t)packed.probed_before_due,
                              .waited = packed.waited,
                              .id = id,
                              .generation = packed.generation,
                              .port = packed.port,
                              .owns_port = true,
                              .linger_ms = TCP_LINGER_MS,
                              .hops = common->hops,
                              .phase = PHASE_FORWARDED,
                              .probes = packed.probes,
                              .heavy = common->heavy};
    leave_group(tickets, entry->group);
    *entry = (struct slab_entry){.ticket = ticket};
    ticket_set_timer(ticket, due_time(&packed, tickets->loop->now));
    if (!--row->packed_count)
        timer_set(tickets->loop, &row->timer, NEVER);
    return ticket;
}

const struct service *packed_group_service(const struct packed_group *group)
{
    return group->common.service;
}
