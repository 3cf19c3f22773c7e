#include "core/ticket.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "core/backend.h"
#include "core/client_limit.h"
#include "core/closing_map.h"
#include "core/connect_test.h"
#include "core/connections.h"
#include "core/flood.h"
#include "core/flow_watch.h"
#include "core/half_closed.h"
#include "core/hold.h"
#include "core/phases.h"
#include "core/service.h"
#include "core/udp_session.h"
#include "health/check.h"

/* Covers four retransmissions of a FIN whose ACK was lost. */
#define LINGER_MS 4000
#define LINGERING_MAX 32768

/* So long is a session's port kept from other clients, for whom a late reply is not meant. */
#define QUARANTINE_MS 60000
#define BRIEF_QUARANTINE_MS 5000

#define REAPS_PER_TURN 1024

struct ticket *ticket_at(struct conductor *conductor, uint32_t id)
{
    const struct ticket_seat *seat = pool_seat(&conductor->tickets, id);

    if (!seat)
        return NULL;
    return seat->kin ? doze_wake(conductor, id) : seat->ticket;
}

bool ticket_exists(const struct conductor *conductor, uint32_t id, uint32_t generation)
{
    const struct ticket_seat *seat = pool_seat(&conductor->tickets, id);

    if (seat && seat->kin)
        return seat->dozer.generation == generation;
    return seat && seat->ticket && seat->ticket->phase != PHASE_FREE &&
           seat->ticket->generation == generation;
}

struct ticket *ticket_find(struct conductor *conductor, uint32_t id, uint32_t generation)
{
    return ticket_exists(conductor, id, generation) ? ticket_at(conductor, id) : NULL;
}

static bool is_wanted(const struct ticket_seat *seat, const struct service *service)
{
    if (seat && seat->kin)
        return !service || service == doze_service(seat->kin);
    return seat && seat->ticket && (!service || service == seat->ticket->service);
}

void tickets_walk(struct conductor *conductor, struct ticket_walk walk)
{
    uint32_t end = walk.count ? walk.first + walk.count : conductor->tickets.capacity;

    for (uint32_t id = walk.first; id < end; id++) {
        if (!is_wanted(pool_seat(&conductor->tickets, id), walk.service))
            continue;
        walk.visit(ticket_at(conductor, id), walk.context);
        doze_if_settled(conductor, id);
    }
}

struct ticket *ticket_in_handshake(const struct conductor *conductor, const struct tuple *client)
{
    struct opening *opening;

    HASH_FIND(hh, conductor->handshakes, client, sizeof(*client), opening);
    return opening ? opening->ticket : NULL;
}

bool ticket_is_session(const struct ticket *ticket)
{
    return ticket->client.protocol == IPPROTO_UDP;
}

static enum pool_kind kind_of(const struct tuple *tuple)
{
    return tuple->protocol == IPPROTO_UDP ? POOL_UDP : POOL_TCP;
}

static struct ticket *blank_ticket(struct conductor *conductor, const struct tuple *client,
                                   uint32_t generation)
{
    struct ticket *ticket = pool_take(&conductor->tickets, kind_of(client));

    ticket->timer.fire = phases_on_timer;
    ticket->client = *client;
    ticket->generation = generation;
    return ticket;
}

struct ticket *ticket_new(struct service *service, const struct tuple *client, uint32_t generation)
{
    struct ticket *ticket = blank_ticket(service->conductor, client, generation);

    ticket->service = service;
    return ticket;
}

struct ticket *ticket_restore(struct conductor *conductor, uint32_t id)
{
    struct ticket *ticket = pool_take_id(&conductor->tickets, id);

    ticket->timer.fire = phases_on_timer;
    return ticket;
}

void ticket_adopt_port(struct conductor *conductor, struct ticket *ticket, const struct tuple *back,
                       bool in_use)
{
    ticket->pool = port_pool_for(
        &conductor->pools, &conductor->ports, &back->local,
        &(struct endpoint){back->remote, back->remote_port, back->protocol == IPPROTO_UDP});
    ticket->port = ntohs(back->local_port);
    if (in_use)
        port_pool_adopt(ticket->pool, ticket->port);
}

void ticket_begin_opening(struct ticket *ticket, bool heavy)
{
    struct service *service = ticket->service;
    struct opening *opening = must_resize(NULL, 1, sizeof(*opening)); /* calloc has no cache */

    *opening = (struct opening){.ticket = ticket};
    DL_APPEND(service->openings, opening);
    ticket->opening = opening;
    ticket->heavy = heavy;
    sched_number(&service->sched, &ticket->sched, service->conductor->loop.now);
}

void ticket_end_opening(struct ticket *ticket)
{
    if (ticket_is_session(ticket))
        session_detach(ticket);
    if (!ticket->opening)
        return;
    flood_unwatch(ticket);
    witness_dismiss(ticket->opening);
    DL_DELETE(ticket->service->openings, ticket->opening);
    free(ticket->opening);
    ticket->opening = NULL;
}

bool ticket_is_open(const struct ticket *ticket)
{
    return ticket->phase != PHASE_FREE && ticket->phase < PHASE_CONFIRMING;
}

bool ticket_is_closing(const struct ticket *ticket)
{
    return ticket->phase == PHASE_ABSORBING || ticket->phase == PHASE_CONFIRMING ||
           ticket->phase == PHASE_HOLDING;
}

bool ticket_on_kernel_lane(const struct ticket *ticket)
{
    return ticket->phase >= PHASE_CONNECTING && ticket->phase <= PHASE_FORWARDED;
}

static void count_phase(const struct ticket *ticket, int change)
{
    struct service *service = ticket->service;

    if (ticket_on_kernel_lane(ticket))
        service->running.kernel += change;
    else if (ticket->phase == PHASE_DIALING || ticket->phase == PHASE_RELAYING)
        service->running.relay += change;
    else if (ticket_is_closing(ticket))
        service->closing += change;
    else if ((ticket->phase == PHASE_HANDSHAKE || ticket->phase == PHASE_GREETING) &&
             ticket->sched.state == TICKET_IDLE)
        service->handshaking += change;
    if (ticket->phase == PHASE_CONFIRMING)
        service->conductor->confirming += change;
    if (ticket_is_session(ticket) && ticket->phase != PHASE_FREE)
        service->session_count += change;
}

void ticket_enter(struct ticket *ticket, enum phase phase, uint64_t when)
{
    struct conductor *conductor = ticket->service->conductor;

    if (ticket->phase == PHASE_HANDSHAKE)
        HASH_DEL(conductor->handshakes, ticket->opening);
    count_phase(ticket, -1);
    ticket->phase = phase;
    count_phase(ticket, +1);
    if (phase == PHASE_HANDSHAKE)
        HASH_ADD_KEYPTR(hh, conductor->handshakes, &ticket->client, sizeof(ticket->client),
                        ticket->opening);
    ticket_set_timer(ticket, when);
}

void ticket_set_timer(struct ticket *ticket, uint64_t when)
{
    timer_set(&ticket->service->conductor->loop, &ticket->timer, when);
}

void ticket_hasten_timer(struct ticket *ticket, uint64_t when)
{
    when = MAX(when, ticket->service->conductor->loop.now);
    if (when < (timer_is_set(&ticket->timer) ? ticket->timer.node.key : NEVER))
        ticket_set_timer(ticket, when);
}

struct ticket *ticket_of_sched(const struct sched_ticket *sched)
{
    return CONTAINER_OF(sched, struct ticket, sched);
}

struct backend *ticket_target(const struct ticket *ticket)
{
    struct backend *sorter = backend_of_sched(ticket->sched.sorter);

    return sorter && config_has_address(&sorter->config) ? sorter
                                                         : backend_of_sched(ticket->sched.director);
}

enum command_result ticket_order(const struct ticket *ticket, enum opcode opcode)
{
    struct programs *programs = &ticket->service->conductor->programs;

    programs->command->flow.plan.ticket = ticket->id;
    programs->command->flow.service = ticket->service->index;
    return programs_order(programs, opcode, &ticket->client, ticket->generation);
}

/* A SYN and a FIN each take a sequence number. The client's SYN is not counted to begin with. */
static uint64_t payload_of(const struct ticket *ticket, const struct flow *flow, bool backend)
{
    uint64_t acked = backend ? flow->backend.bytes : flow->client.bytes;

    if (ticket_is_session(ticket))
        return acked;
    return acked - MIN(acked, backend + !!(flow->marks & MARK_FIN_ACKED << backend));
}

struct relay_traffic ticket_traffic(const struct ticket *ticket, const struct flow *flow)
{
    uint64_t now = ticket->service->conductor->loop.now;

    if (ticket_is_closing(ticket))
        return (struct relay_traffic){.active = ticket->closing->active};
    if (ticket->relay)
        return relay_traffic(ticket->relay);
    if (ticket->phase == PHASE_RELAYING)
        return ticket->session->facts.traffic;
    if (!flow || !(flow->marks & MARK_OPENED))
        return (struct relay_traffic){.active = ticket->sched.arrived};
    return (struct relay_traffic){.from_client = payload_of(ticket, flow, false),
                                  .from_backend = payload_of(ticket, flow, true),
                                  .active =
                                      MAX(ticket->sched.arrived, flow_time_of(flow->active, now)),
                                  .client_spoke_last = flow->client_spoke_last};
}

void ticket_drop_flow(struct ticket *ticket)
{
    if (ticket->owns_flow)
        ticket_order(ticket, OP_DROP);
    ticket->owns_flow = false;
}

void ticket_give_up_place(struct ticket *ticket, const struct flow *flow)
{
    struct service *service = ticket->service;

    if (ticket_is_open(ticket))
        connections_record_end(ticket, flow);
    if (ticket->phase == PHASE_RELAYING && ticket->relay)
        hold_note_answer(ticket, relay_longest_answer(ticket->relay));
    half_closed_unlist(ticket);
    ticket_enter(ticket, PHASE_FREE, NEVER);
    ticket_end_opening(ticket);
    ticket_drop_flow(ticket);
    /* Before the client can learn of the close and come back. */
    client_limit_release(ticket);
    if (ticket->owns_place)
        places_release(&service->state->places, &service->conductor->state->places,
                       count_step(1, 0));
    ticket->owns_place = false;
}

void ticket_disconnect(struct ticket *ticket, const struct flow *flow)
{
    ticket_give_up_place(ticket, flow);
    if (ticket->relay)
        relay_close(ticket->relay);
    ticket->relay = NULL;
}

/* Removes the last traces of a ticket that has ended. */
static void forget(struct conductor *conductor, struct ticket *ticket)
{
    struct programs *programs = &conductor->programs;

    if (ticket->pool) {
        programs->command->flow.plan.back = port_pool_tuple(ticket->pool, ticket->port);
        programs_queue_order(programs, OP_FORGET, &ticket->client, ticket->generation);
    }
    if (ticket->pool && ticket_is_session(ticket))
        port_pool_give(ticket->pool, ticket->port, (struct port_history){}, conductor->loop.now);
    if (ticket->has_resting_fd) {
        close(ticket->resting_fd);
        conductor->sessions.sockets--;
    }
    pool_give(&conductor->tickets, ticket);
}

/* The list is in order of time, so the idle timer only keeps the deadline. */
void ticket_linger(struct conductor *conductor, struct ticket *ticket, uint64_t until)
{
    struct pool *pool = &conductor->tickets.pools[kind_of(&ticket->client)];

    ticket->phase = PHASE_LINGERING;
    ticket->timer.node.key = until;
    ticket->service = NULL;
    pool_add_lingering(pool, ticket);
}

void ticket_quarantine(struct conductor *conductor, const struct tuple *back,
                       const struct return_path *path)
{
    struct ticket *ticket = blank_ticket(conductor, &path->client, path->generation);

    ticket_adopt_port(conductor, ticket, back, true);
    ticket_linger(conductor, ticket, conductor->loop.now + QUARANTINE_MS);
}

static uint64_t lingering_time(const struct ticket *ticket)
{
    if (!ticket->pool && !ticket->has_resting_fd)
        return 0;
    if (!ticket_is_session(ticket))
        return LINGER_MS;
    if (ticket->rests_briefly)
        return BRIEF_QUARANTINE_MS;
    return ticket->ending == ENDING_FINISHED ? 0 : QUARANTINE_MS;
}

void ticket_finish(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct backend *director = backend_of_sched(ticket->sched.director);
    struct backend *sorter = backend_of_sched(ticket->sched.sorter);

    ticket_disconnect(ticket, NULL);
    sched_release(&ticket->service->sched, &ticket->sched);
    check_offer_slot(director);
    check_offer_slot(sorter);
    service_unsettle(ticket->service);
    if (lingering_time(ticket))
        ticket_linger(conductor, ticket, conductor->loop.now + lingering_time(ticket));
    else
        forget(conductor, ticket);
}

void ticket_end(struct ticket *ticket, enum ending ending)
{
    ticket->ending = ending;
    ticket_finish(ticket);
}

static void forget_oldest(struct conductor *conductor, struct pool *pool)
{
    forget(conductor, pool_pop_lingering(pool));
}

bool tickets_have_room(struct conductor *conductor, enum pool_kind kind)
{
    struct pool *pool = &conductor->tickets.pools[kind];

    while (kind == POOL_TCP && pool->lingering && pool->count >= pool->size.most)
        forget_oldest(conductor, pool);
    return pool->count < pool->size.most;
}

static bool oldest_is_due(const struct conductor *conductor, const struct pool *pool)
{
    return pool->lingering && pool->oldest_lingering->timer.node.key <= conductor->loop.now;
}

bool tickets_reap(struct conductor *conductor)
{
    struct pool *tcp = &conductor->tickets.pools[POOL_TCP];
    struct pool *udp = &conductor->tickets.pools[POOL_UDP];
    uint32_t roomy = conductor->programs.max_flows - conductor->programs.max_flows / 4;

    for (int reaps = 0; reaps < REAPS_PER_TURN; reaps++) {
        if (oldest_is_due(conductor, tcp) || tcp->lingering > LINGERING_MAX ||
            (tcp->lingering && tcp->count > roomy))
            forget_oldest(conductor, tcp);
        else if (oldest_is_due(conductor, udp))
            forget_oldest(conductor, udp);
        else
            return true;
    }
    return false;
}

static void let_go(struct ticket *ticket, void *context)
{
    struct conductor *conductor = context;

    ticket->ending = ENDING_STOPPED;
    half_closed_unlist(ticket);
    /* One that has only just begun is not pinned yet. */
    if (ticket->phase == PHASE_ABSORBING)
        closing_map_save(ticket);
    if (ticket_is_closing(ticket)) {
        free(ticket->closing);
        ticket->closing = NULL;
    }
    if (ticket_on_kernel_lane(ticket))
        ticket_end_opening(ticket);
    else if (ticket_is_open(ticket) || ticket->relay)
        ticket_disconnect(ticket, NULL);
    timer_set(&conductor->loop, &ticket->timer, NEVER);
    pool_give(&conductor->tickets, ticket);
}

void tickets_free(struct conductor *conductor)
{
    tickets_walk(conductor, (struct ticket_walk){.visit = let_go, .context = conductor});
    pools_close(&conductor->tickets);
}
