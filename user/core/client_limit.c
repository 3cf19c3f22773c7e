#include "core/client_limit.h"

#include <sched.h>

#include "base/memory.h"
#include "core/ticket.h"
#include "datapath/gate.h"

#define COMMAND_TRIES 8

struct client_count {
    struct client_key key;
    struct count count;
    UT_hash_handle hh;
};

static bool is_denied(const struct service *service, const struct address *client)
{
    const struct service_config *config = service->config;
    const struct access_rule *best = NULL;
    enum access_verdict known =
        service->conductor->ebpf
            ? gate_look_up(&service->conductor->programs, service->index, client)
            : ACCESS_AS_PROXY;

    if (known != ACCESS_AS_PROXY)
        return known == ACCESS_DENY;
    for (size_t i = 0; i < config->access_rule_count; i++) {
        const struct access_rule *rule = &config->access_rules[i];

        if ((!best || rule->prefix.length > best->prefix.length) &&
            prefix_contains(&rule->prefix, client))
            best = rule;
    }
    return !(best ? best->allow
                  : access_allows_unlisted(config->access_rules, config->access_rule_count));
}

static struct client_count *own_count(const struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;
    struct client_key key = client_key_for(ticket->service->index, &ticket->client.remote);
    struct client_count *entry;

    HASH_FIND(hh, conductor->client_counts, &key, sizeof(key), entry);
    if (!entry) {
        entry = must_calloc(1, sizeof(*entry));
        entry->key = key;
        HASH_ADD(hh, conductor->client_counts, key, sizeof(key), entry);
    }
    return entry;
}

/* It fails for want of room while another CPU is deleting the client's empty count. */
static bool order_patiently(const struct ticket *ticket, enum opcode opcode)
{
    enum command_result outcome = ticket_order(ticket, opcode);

    for (int tries = 1; outcome == COMMAND_NO_ROOM && tries < COMMAND_TRIES; tries++) {
        sched_yield();
        outcome = ticket_order(ticket, opcode);
    }
    return outcome == COMMAND_DONE;
}

static bool count(struct ticket *ticket, uint32_t limit)
{
    if (ticket->service->conductor->ebpf)
        ticket->counts_for_client =
            order_patiently(ticket, limit == UNLIMITED ? OP_COUNT_CLIENT : OP_TAKE_CLIENT);
    else if (limit)
        ticket->counts_for_client =
            count_take(&own_count(ticket)->count, limit, count_step(1, 0)) == TAKE_DONE;
    return ticket->counts_for_client;
}

enum refusal client_limit_take(struct ticket *ticket)
{
    const struct service *service = ticket->service;
    uint32_t limit = service->config->max_per_client;

    /* The gate has judged only the address that the packets came from. */
    if ((!service->conductor->ebpf || (!ticket_is_session(ticket) && ticket->opening->greeted)) &&
        is_denied(service, &ticket->client.remote))
        return REFUSAL_DENIED;
    return limit == UNLIMITED || count(ticket, limit) ? ADMITTED : REFUSAL_CLIENT_FULL;
}

void client_limit_release(struct ticket *ticket)
{
    struct conductor *conductor = ticket->service->conductor;

    if (!ticket->counts_for_client)
        return;
    ticket->counts_for_client = false;
    if (conductor->ebpf) {
        ticket_order(ticket, OP_RELEASE_CLIENT);
        return;
    }

    struct client_count *entry = own_count(ticket);

    if (--entry->count.open == 0) {
        HASH_DEL(conductor->client_counts, entry);
        free(entry);
    }
}

static void count_open(struct ticket *ticket, void *)
{
    if (ticket_on_kernel_lane(ticket))
        order_patiently(ticket, OP_COUNT_FLOW);
    else if ((ticket->relay || ticket_is_session(ticket)) && ticket->phase != PHASE_GREETING &&
             !ticket->counts_for_client)
        count(ticket, UNLIMITED);
}

void client_limit_count_open(struct service *service)
{
    tickets_walk(service->conductor, (struct ticket_walk){.visit = count_open, .service = service});
}
