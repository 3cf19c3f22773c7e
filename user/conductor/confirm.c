#include "conductor/confirm.h"

#include <bpf/bpf.h>

#include "base/memory.h"
#include "conductor/path.h"
#include "conductor/ticket.h"

/* A firewall may swallow the probes. Four resets, over 375 ms, then have to do. */
#define FIRST_REPEAT_MS 25
#define REPEATS_MAX 4
/* A backend that has objected is reachable, but Linux objects only once in 500 ms. */
#define REPEATS_MAX_IF_ANSWERED 7
#define ANSWERS_MAX 4

static void hold_or_finish(struct ticket *ticket, uint64_t hold_until)
{
    if (hold_until > ticket->service->conductor->now)
        ticket_enter(ticket, PHASE_HOLDING, hold_until + 1);
    else
        ticket_finish(ticket);
}

static uint64_t hold_end(const struct ticket *ticket)
{
    return ticket->service->conductor->now + ticket->service->config->abort_hold;
}

static void conclude(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    AUTO_FREE struct confirmation *confirmation = ticket->confirmation;

    ticket->confirmation = NULL;
    if (ticket->pool) {
        port_pool_give(ticket->pool, ticket->port, (struct port_history){0}, conductor->now);
    } else {
        conductor->programs.order->flow.plan.back = confirmation->back;
        ticket_order(ticket, ORDER_FORGET);
    }
    hold_or_finish(ticket, confirmation->hold_until);
}

static void send_to_backend(const struct ticket *ticket, uint32_t behind, uint8_t flags)
{
    const struct confirmation *confirmation = ticket->confirmation;

    inject_segment(&ticket->service->conductor->injector, confirmation->hop, &confirmation->back,
                   (struct bare_segment){confirmation->seq - behind, confirmation->ack, flags,
                                         confirmation->window});
}

static void reset_and_probe(const struct ticket *ticket)
{
    send_to_backend(ticket, 0, FLAG_RST | FLAG_ACK);
    if (ticket->confirmation->unacknowledged)
        send_to_backend(ticket, ticket->confirmation->unacknowledged, FLAG_RST | FLAG_ACK);
    send_to_backend(ticket, PROBE_LAG, FLAG_ACK);
}

void confirm_on_repeat_timer(struct ticket *ticket)
{
    unsigned repeats = ++ticket->confirmation->repeats;

    reset_and_probe(ticket);
    if (repeats >= (ticket->confirmation->answers ? REPEATS_MAX_IF_ANSWERED : REPEATS_MAX))
        conclude(ticket);
    else
        ticket_set_timer(ticket, ticket->service->conductor->now + (FIRST_REPEAT_MS << repeats));
}

static void begin(struct ticket *ticket, struct confirmation confirmation)
{
    confirmation.hold_until = hold_end(ticket);
    ticket->confirmation = must_calloc(1, sizeof(confirmation));
    *ticket->confirmation = confirmation;
    ticket_enter(ticket, PHASE_CONFIRMING, ticket->service->conductor->now + FIRST_REPEAT_MS);
    send_to_backend(ticket, PROBE_LAG, FLAG_ACK);
}

void confirm_flow_reset(struct ticket *ticket, const struct flow *flow)
{
    const struct side *client = &flow->client;
    uint32_t seq = serial_after(client->acked, client->next) ? client->acked : client->next;
    struct confirmation confirmation = {.back = flow->plan.back,
                                        .seq = flipped(seq, flow->plan.flips, FLIP_SEQUENCE),
                                        .unacknowledged = seq - client->acked,
                                        .ack = flow->backend.acked,
                                        .hop = flow->backend.hop,
                                        .window = client->window};

    begin(ticket, confirmation);
}

/* Makes the forwarder report what the backend says on a tuple that no flow has. */
static bool listen_in(const struct ticket *ticket, const struct tuple *back)
{
    struct programs *programs = &ticket->service->conductor->programs;
    struct return_path path = {.generation = ticket->generation, .ticket = ticket->id};

    programs->ports->of[ntohs(back->local_port)] |= PORT_SOURCE;
    return bpf_map_update_elem(programs->map.returns, back, &path, BPF_ANY) == 0;
}

void confirm_relay_reset(struct ticket *ticket, enum ending ending)
{
    struct topology *topology = &ticket->service->conductor->topology;
    struct backend *backend = ticket_target(ticket);
    struct relay_backend_end end;
    bool can_ask = path_of(backend)->detour == NO_DETOUR &&
                   !backend->path.nat_checks[POOL_TCP].translated &&
                   relay_describe_backend(ticket->relay, &end);
    struct way way = can_ask ? topology_way(topology, &end.tuple.local, &end.tuple.remote)
                             : (struct way){.hop = 0};

    ticket->ending = ending;
    ticket_disconnect(ticket, NULL);
    /* Nothing is lost on the way to a local backend. */
    if (way.hop && !way.local && listen_in(ticket, &end.tuple))
        begin(ticket, (struct confirmation){.back = end.tuple,
                                            .seq = end.seq,
                                            .unacknowledged = end.unacknowledged,
                                            .ack = end.ack,
                                            .hop = way.hop});
    else
        hold_or_finish(ticket, hold_end(ticket));
}

void confirm_on_answer(struct ticket *ticket, const struct answer *answer)
{
    struct confirmation *confirmation = ticket->confirmation;

    if (answer->flags & FLAG_RST) {
        conclude(ticket);
    } else if (confirmation->answers < ANSWERS_MAX) {
        confirmation->answers++;
        /* A relay's port may have a new connection by now, so there the host's stack answers. */
        if (!ticket->pool)
            return;
        confirmation->seq = answer->ack;
        confirmation->unacknowledged = 0;
        reset_and_probe(ticket);
    }
}
