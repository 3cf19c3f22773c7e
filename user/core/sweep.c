#include "core/sweep.h"

#include "base/memory.h"
#include "core/connections.h"
#include "core/flow_watch.h"
#include "core/idle.h"
#include "core/ticket.h"
#include "core/udp_session.h"
#include "health/fitness.h"

#define TICKETS_PER_STEP 2048

/* Changes come in bursts, such as an address that is removed and added again. */
#define SETTLE_MS 20

static bool lost_its_address(const struct ticket *ticket, const struct host_addresses *departed)
{
    return host_addresses_find(departed, &ticket->client.local) ||
           (ticket->pool && host_addresses_find(departed, &ticket->pool->key.local));
}

static void visit(struct ticket *ticket, void *context)
{
    const struct sweep *sweep = context;

    if (sweep->tasks & SWEEP_REROUTE && ticket_on_kernel_lane(ticket))
        flow_watch_reroute(ticket);
    if (sweep->tasks & SWEEP_REVIEW && ticket_on_kernel_lane(ticket))
        flow_watch_review(ticket);
    if (sweep->tasks & SWEEP_RETIME && ticket_is_open(ticket) && ticket_is_session(ticket))
        session_retime(ticket);
    else if (sweep->tasks & SWEEP_RETIME)
        idle_retime(ticket);
    if (sweep->tasks & SWEEP_HEALTH)
        fitness_visit(ticket);
    /* Its client now talks to another gateway, which will connect to the backend again. */
    if (ticket_is_open(ticket) && lost_its_address(ticket, &sweep->departed))
        connections_cut(ticket, ENDING_CUT_OFF);
}

static void begin_walk(struct conductor *conductor)
{
    struct sweep *sweep = &conductor->sweep;
    struct topology *topology = &conductor->topology;
    struct host_addresses *departed = &sweep->departed;
    size_t count = topology->departed.count;

    sweep->tasks = sweep->wanted;
    sweep->wanted = 0;
    sweep->position = 0;
    sweep->walks++;
    departed->at = must_resize(departed->at, count, sizeof(*departed->at));
    departed->count = topology->departed.count = 0;
    for (size_t i = 0; i < count; i++)
        if (!host_addresses_find(topology_addresses(topology), &topology->departed.at[i].address))
            departed->at[departed->count++] = topology->departed.at[i];
}

static void on_step(struct timer *timer)
{
    struct conductor *conductor = CONTAINER_OF(timer, struct conductor, sweep.timer);
    struct sweep *sweep = &conductor->sweep;

    if (!sweep->tasks)
        begin_walk(conductor);
    tickets_walk(conductor, (struct ticket_walk){.visit = visit,
                                                 .context = sweep,
                                                 .first = sweep->position,
                                                 .count = TICKETS_PER_STEP});
    sweep->position += TICKETS_PER_STEP;
    if (sweep->position >= conductor->tickets.capacity)
        sweep->tasks = 0;
    if (sweep->tasks || sweep->wanted)
        timer_set(&conductor->loop, timer, conductor->loop.now + (sweep->tasks ? 1 : SETTLE_MS));
}

void sweep_request(struct conductor *conductor, enum sweep_task task)
{
    struct sweep *sweep = &conductor->sweep;

    sweep->wanted |= task;
    if (!timer_is_set(&sweep->timer))
        timer_set(&conductor->loop, &sweep->timer, clock_now() + SETTLE_MS);
}

void sweep_start(struct conductor *conductor)
{
    conductor->sweep.timer.fire = on_step;
    sweep_request(conductor, SWEEP_REROUTE);
}

void sweep_on_network_change(void *context)
{
    sweep_request(context, SWEEP_REROUTE);
}

void sweep_if_reports_lost(struct conductor *conductor)
{
    uint64_t lost = conductor->ebpf ? READ_ONCE(conductor->programs.doorbell->reports_lost) : 0;

    if (lost != conductor->sweep.reports_lost)
        sweep_request(conductor, SWEEP_REVIEW);
    conductor->sweep.reports_lost = lost;
}
