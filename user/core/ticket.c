#include "core/ticket.h"

#include <sys/param.h>
#include <unistd.h>
#include <utlist.h>

#include "base/memory.h"
#include "core/checks.h"
#include "core/closing.h"
#include "core/connections.h"
#include "core/dispatch.h"
#include "core/half_closed.h"
#include "core/slab.h"
#include "core/udp_session.h"
#include "datapath/datapath.h"

#define LINGERING_MAX 32768
#define REAPS_PER_TURN 1024

struct ticket *ticket_at(struct tickets *tickets, uint32_t id)
{
    const struct slab_entry *entry = slab_entry(tickets, id);

    if (!entry)
        return NULL;
    return entry->group ? ticket_unpack(tickets, id) : entry->ticket;
}

bool ticket_exists(const struct tickets *tickets, uint32_t id, uint32_t generation)
{
    const struct slab_entry *entry = slab_entry(tickets, id);

    if (entry && entry->group)
        return entry->packed.generation == generation;
    return entry && entry->ticket && entry->ticket->generation == generation;
}

struct ticket *ticket_find(struct tickets *tickets, uint32_t id, uint32_t generation)
{
    return ticket_exists(tickets, id, generation) ? ticket_at(tickets, id) : NULL;
}

static bool is_wanted(const struct slab_entry *entry, const struct service *service)
{
    if (entry && entry->group)
        return !service || service == packed_group_service(entry->group);
    return entry && entry->ticket && (!service || service == entry->ticket->service);
}

void tickets_walk(struct tickets *tickets, struct ticket_walk walk)
{
    uint32_t end = walk.count ? walk.first + walk.count : tickets->capacity;

    for (uint32_t id = walk.first; id < end; id++) {
        if (!is_wanted(slab_entry(tickets, id), walk.service))
            continue;
        walk.visit(ticket_at(tickets, id), walk.context);
        ticket_pack(tickets, id);
    }
}

struct ticket *ticket_in_handshake(const struct tickets *tickets, const struct tuple *client)
{
    struct handshake *handshake;

    HASH_FIND(hh, tickets->in_handshake, client, sizeof(*client), handshake);
    return handshake ? handshake->ticket : NULL;
}

static void init(struct ticket *ticket)
{
    ticket->timer = (struct timer){.fire = dispatch_timer};
    ticket->linger_ms = pool_kind_of(&ticket->client) == POOL_UDP ? UDP_LINGER_MS : TCP_LINGER_MS;
}

struct ticket *ticket_new(struct service *service, const struct tuple *client, uint32_t generation,
                          bool heavy)
{
    struct ticket *ticket = slab_take(service->tickets, pool_kind_of(client));

    ticket->service = service;
    ticket->client = *client;
    ticket->generation = generation;
    ticket->heavy = heavy;
    init(ticket);
    sched_number(&service->sched, &ticket->sched, service->loop->now);
    return ticket;
}

struct ticket *ticket_restore(struct tickets *tickets, const struct ticket *known,
                              const struct tuple *back)
{
    struct ticket *ticket = known->id == ANY_TICKET_ID
                                ? slab_take(tickets, pool_kind_of(&known->client))
                                : slab_take_id(tickets, known->id);
    uint32_t id = ticket->id;

    *ticket = *known;
    ticket->id = id;
    init(ticket);
    ticket->port = ntohs(back->local_port);
    if (ticket->port)
        ticket->pool = port_pool_get(&tickets->datapath->pools, *back);
    ticket->owns_port &= ticket->pool != NULL;
    if (ticket->owns_port)
        port_pool_adopt(ticket->pool, ticket->port);
    if (ticket->has_idle_socket)
        tickets_count_socket(tickets, +1);
    if (ticket->service)
        sched_adopt(&ticket->service->sched, &ticket->sched);
    return ticket;
}

void ticket_set_timer(struct ticket *ticket, uint64_t when)
{
    timer_set(ticket->service->loop, &ticket->timer, ticket->phase == PHASE_BROKEN ? 0 : when);
}

void ticket_set_timer_sooner(struct ticket *ticket, uint64_t when)
{
    timer_set_sooner(ticket->service->loop, &ticket->timer, MAX(when, ticket_now(ticket)));
}

struct backend *ticket_target(const struct ticket *ticket)
{
    struct backend *sorter = backend_of_sched(ticket->sched.sorter);

    return sorter && config_has_address(&sorter->config) ? sorter
                                                         : backend_of_sched(ticket->sched.director);
}

static struct flow_id flow_of(struct datapath *datapath, const struct ticket *ticket)
{
    return (struct flow_id){&datapath->programs, &ticket->client, ticket->generation, ticket->id};
}

struct flow_id ticket_flow(const struct ticket *ticket)
{
    return flow_of(ticket->service->datapath, ticket);
}

void ticket_begin_handshake(struct ticket *ticket)
{
    ticket->handshake = must_resize(NULL, 1, sizeof(*ticket->handshake)); /* calloc has no cache */
    *ticket->handshake = (struct handshake){.ticket = ticket};
    DL_APPEND(ticket->service->handshakes, ticket->handshake);
}

void handshake_close_test(struct handshake *handshake)
{
    if (handshake->has_test_socket)
        close(handshake->test_socket);
    handshake->has_test_socket = false;
}

void ticket_end_handshake(struct ticket *ticket)
{
    if (!ticket->handshake)
        return;
    flood_unwatch(ticket);
    handshake_close_test(ticket->handshake);
    DL_DELETE(ticket->service->handshakes, ticket->handshake);
    free(ticket->handshake);
    ticket->handshake = NULL;
}

/* The backend's descriptor is set aside too, so that a waiter can always be served. */
void ticket_set_relay(struct ticket *ticket, struct relay *relay)
{
    ticket->service->loop->descriptors_used += 2 * ((relay != NULL) - (ticket->relay != NULL));
    ticket->relay = relay;
}

void ticket_close_relay(struct ticket *ticket)
{
    if (ticket->relay)
        relay_close(ticket->relay);
    ticket_set_relay(ticket, NULL);
}

void ticket_drop_flow(struct ticket *ticket)
{
    if (ticket->owns_flow)
        flow_drop(ticket_flow(ticket));
    ticket->owns_flow = false;
}

struct port_grant ticket_take_port(struct ticket *ticket, const struct syn_numbers *numbers)
{
    struct backend *backend = ticket_target(ticket);

    for (size_t tries = path_of(backend)->source_count; tries > 0; tries--) {
        struct port_pool *pool = path_next_pool(backend, pool_kind_of(&ticket->client));
        struct port_grant grant =
            pool ? port_pool_take(pool, numbers, ticket_now(ticket)) : (struct port_grant){};

        if (grant.port) {
            pool->users++;
            ticket->pool = pool;
            ticket->port = grant.port;
            ticket->owns_port = true;
            return grant;
        }
    }
    return (struct port_grant){};
}

void ticket_free_port(struct ticket *ticket, struct port_history history)
{
    if (ticket->owns_port)
        port_pool_give(ticket->pool, ticket->port, history, ticket_now(ticket));
    ticket->owns_port = false;
}

void ticket_drop_port(struct ticket *ticket, struct port_history history)
{
    ticket_free_port(ticket, history);
    port_pool_put(ticket->pool);
    ticket->pool = NULL;
}

void ticket_disconnect(struct ticket *ticket, const struct flow *flow)
{
    struct service *service = ticket->service;

    if (ticket_is(ticket, IS_OPEN))
        connections_record_end(ticket, flow);
    if (ticket->phase == PHASE_RELAYING)
        backend_note_answer(ticket_target(ticket), relay_longest_answer(ticket->relay));
    half_closed_unlist(ticket);
    ticket_step(ticket, EVENT_END, NEVER);
    ticket_end_handshake(ticket);
    session_detach(ticket);
    ticket_drop_flow(ticket);
    /* Before the client can learn of the close and come back. */
    if (ticket->counts_for_client)
        client_count_release(&service->datapath->programs, service->index, &ticket->client.remote);
    if (ticket->owns_place)
        places_release(&service->state->places, service->all->places, count_step(1, 0));
    ticket->owns_place = ticket->counts_for_client = false;
}

static void forget(struct tickets *tickets, struct ticket *ticket)
{
    ticket_step(ticket, EVENT_FORGET, NEVER);
    if (ticket->pool) {
        struct tuple back = port_pool_tuple(ticket->pool, ticket->port);

        flow_forget_later(flow_of(tickets->datapath, ticket), &back);
    }
    if (ticket->owns_port)
        port_pool_give(ticket->pool, ticket->port, (struct port_history){}, tickets->loop->now);
    port_pool_put(ticket->pool);
    if (ticket->has_idle_socket) {
        close(ticket->idle_socket);
        tickets_count_socket(tickets, -1);
    }
    ticket->service = NULL;
    slab_give(tickets, ticket);
    LL_PREPEND(tickets->freed, ticket);
}

/* Their list is in order of time, so the timer only keeps the deadline. */
void ticket_linger(struct tickets *tickets, struct ticket *ticket, uint64_t until)
{
    if (ticket->phase == PHASE_NEW)
        ticket_resume(ticket, PHASE_LINGERING, NEVER);
    else
        ticket_step(ticket, EVENT_LINGER, NEVER);
    ticket->timer.node.key = until;
    ticket->service = NULL;
    slab_add_lingering(&tickets->slabs[pool_kind_of(&ticket->client)], ticket);
}

void ticket_finish(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct backend *director = backend_of_sched(ticket->sched.director);
    struct backend *sorter = backend_of_sched(ticket->sched.sorter);

    if (!service) {
        ticket_break(ticket, "a second end");
        return;
    }
    ticket_disconnect(ticket, NULL);
    ticket_close_relay(ticket);
    if (ticket->closing && ticket->closing->pinned)
        closing_slot_delete(ticket_flow(ticket));
    free(ticket->closing);
    ticket->closing = NULL;
    sched_release(&service->sched, &ticket->sched);
    check_offer_slot(director);
    check_offer_slot(sorter);
    service_mark_dirty(service);
    if ((ticket->pool || ticket->has_idle_socket) && ticket->linger_ms)
        ticket_linger(service->tickets, ticket, service->loop->now + ticket->linger_ms);
    else
        forget(service->tickets, ticket);
}

void ticket_end(struct ticket *ticket, enum ending ending)
{
    ticket->ending = ending;
    ticket_finish(ticket);
}

/* A TCP port may be used again sooner. A UDP one may not: a late reply would go to a stranger. */
bool tickets_have_room(struct tickets *tickets, enum pool_kind kind)
{
    struct slab *slab = &tickets->slabs[kind];

    while (kind == POOL_TCP && slab->lingering && slab->count >= slab->size.most)
        forget(tickets, slab_pop_lingering(slab));
    return slab->count < slab->size.most;
}

static struct slab *slab_to_reap(struct tickets *tickets)
{
    struct slab *tcp = &tickets->slabs[POOL_TCP];
    uint32_t max_flows = tickets->datapath->programs.max_flows;

    if (tcp->lingering > LINGERING_MAX ||
        (tcp->lingering && tcp->count > max_flows - max_flows / 4))
        return tcp;
    for (struct slab *slab = tickets->slabs; slab < tickets->slabs + POOL_KINDS; slab++)
        if (slab->lingering && slab->oldest_lingering->timer.node.key <= tickets->loop->now)
            return slab;
    return NULL;
}

static void free_freed(struct tickets *tickets)
{
    while (tickets->freed) {
        struct ticket *ticket = tickets->freed;

        tickets->freed = ticket->next;
        slab_free_ticket(tickets, ticket);
    }
}

bool tickets_reap(struct tickets *tickets)
{
    struct slab *slab = slab_to_reap(tickets);

    for (int reaps = 0; slab && reaps < REAPS_PER_TURN; reaps++, slab = slab_to_reap(tickets))
        forget(tickets, slab_pop_lingering(slab));
    free_freed(tickets);
    return !slab;
}

static void let_go(struct ticket *ticket, void *context)
{
    struct tickets *tickets = context;

    ticket->ending = ENDING_STOPPED;
    /* One that has only just begun is not pinned yet. */
    if (ticket->phase == PHASE_ABSORBING)
        closing_pin(ticket);
    if (ticket_is(ticket, ON_KERNEL_LANE))
        ticket_step(ticket, EVENT_END, NEVER);
    if (ticket->service) {
        ticket_disconnect(ticket, NULL);
        ticket_close_relay(ticket);
    }
    free(ticket->closing);
    slab_give(tickets, ticket);
    slab_free_ticket(tickets, ticket);
}

void tickets_close(struct tickets *tickets)
{
    tickets_walk(tickets, (struct ticket_walk){.visit = let_go, .context = tickets});
    free_freed(tickets);
    slabs_close(tickets);
}
