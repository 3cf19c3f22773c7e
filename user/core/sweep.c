#include "core/sweep.h"

#include "core/dispatch.h"
#include "core/flow_watch.h"
#include "core/slab.h"
#include "datapath/datapath.h"

#define TICKETS_PER_STEP 2048

/* Changes come in bursts, such as an address that is removed and added again. */
#define DELAY_MS 20

static bool lost_its_address(const struct ticket *ticket, const struct host_addresses *departed)
{
    return host_addresses_find(departed, &ticket->client.local) ||
           (ticket->pool && host_addresses_find(departed, &ticket->pool->key.local));
}

static void check_address(struct sweep *sweep, struct address *latest,
                          const struct address *address)
{
    if (!address_equal(latest, address))
        topology_check_address(&sweep->tickets->datapath->topology, address);
    *latest = *address;
}

static void visit(struct ticket *ticket, void *context)
{
    struct sweep *sweep = context;

    if (sweep->tasks & SWEEP_ADDRESSES && ticket_is(ticket, ON_KERNEL_LANE)) {
        check_address(sweep, &sweep->checked[0], &ticket->client.local);
        check_address(sweep, &sweep->checked[1], &ticket->pool->key.local);
    }
    if (sweep->tasks & SWEEP_REROUTE && ticket_is(ticket, ON_KERNEL_LANE))
        flow_watch_reroute(ticket);
    if (sweep->tasks & SWEEP_REVIEW && ticket_is(ticket, ON_KERNEL_LANE))
        flow_watch_review(ticket, &(struct flow){});
    if (sweep->tasks & SWEEP_RETIME)
        ticket_retime(ticket);
    if (sweep->tasks & SWEEP_HEALTH)
        health_visit(ticket);
    /* Its client now talks to another gateway, which will connect to the backend again. */
    if (ticket_is(ticket, IS_OPEN) && lost_its_address(ticket, &sweep->departed))
        ticket_cut(ticket, ENDING_CUT_OFF);
}

static void begin_walk(struct sweep *sweep)
{
    struct topology *topology = &sweep->tickets->datapath->topology;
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
    struct sweep *sweep = CONTAINER_OF(timer, struct sweep, timer);
    struct tickets *tickets = sweep->tickets;

    if (!sweep->tasks)
        begin_walk(sweep);
    tickets_walk(tickets,
                 (struct ticket_walk){visit, sweep, NULL, sweep->position, TICKETS_PER_STEP});
    sweep->position += TICKETS_PER_STEP;
    if (sweep->position >= tickets->capacity)
        sweep->tasks = 0;
    if (sweep->tasks || sweep->wanted)
        timer_set(tickets->loop, timer, tickets->loop->now + (sweep->tasks ? 1 : DELAY_MS));
}

void sweep_request(struct sweep *sweep, unsigned tasks)
{
    sweep->wanted |= tasks;
    sweep->timer.fire = on_step;
    if (!timer_is_set(&sweep->timer))
        timer_set(sweep->tickets->loop, &sweep->timer, clock_now() + DELAY_MS);
}

void sweep_on_network_change(void *sweep)
{
    sweep_request(sweep, SWEEP_REROUTE);
}

void sweep_if_reports_lost(struct sweep *sweep)
{
    uint64_t lost = READ_ONCE(sweep->tickets->datapath->programs.doorbell->reports_lost);

    if (lost != sweep->reports_lost)
        sweep_request(sweep, SWEEP_REVIEW);
    sweep->reports_lost = lost;
}
