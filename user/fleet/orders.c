/* What operators ask of the whole fleet: `set --fleet` and `fleet forget`. */
#include "base/memory.h"
#include "config/text.h"
#include "fleet/fleet.h"
#include "fleet/state.h"

#define WITHDRAWALS_MAX (TRANSACTION_SIZE / 2)

static const char *limit_key(const char *target)
{
    return strchr(target, '/') ? "MultiMax" : "TotalMultiMax";
}

/* False too where this gateway has no such target. */
static bool differs_here(const struct fleet *fleet, const struct fleet_order *order)
{
    AUTO_FREE char *value =
        config_value(fleet->control->config, order->target, limit_key(order->target));

    return value && strcmp(value, order->value) != 0;
}

void orders_obey(struct fleet *fleet)
{
    const struct ledger *ledger = &fleet->member.ledger;

    for (const struct fleet_order *order = ledger->orders; order; order = order->hh.next) {
        if (order->revision <= fleet->obeyed || !differs_here(fleet, order))
            continue;

        AUTO_FREE char *fault =
            changes_set(fleet->control, order->target, limit_key(order->target), order->value);

        if (fault)
            announce(&fleet->control->conductor->event_queue, "fleet", order->target,
                     "cannot take the fleet's %s: %s", limit_key(order->target), fault);
    }
    fleet->obeyed = ledger->revision;
}

void orders_review(struct fleet *fleet)
{
    struct transaction *transaction = &fleet->transaction;

    for (const struct fleet_order *order = fleet->member.ledger.orders;
         order && transaction->operation_count < WITHDRAWALS_MAX; order = order->hh.next) {
        if (order->revision > fleet->obeyed || !differs_here(fleet, order))
            continue;
        transaction_require(transaction, must_format(KEY_ORDER, order->target), order->revision);
        transaction_add(transaction,
                        (struct operation){.key = must_format(KEY_ORDER, order->target)});
    }
    if (transaction->operation_count)
        link_send(&fleet->link, transaction);
}

static char *check_online(const struct fleet *fleet)
{
    if (!fleet)
        return must_format(NO_FLEET_TEXT);
    if (!requests_have_room(&fleet->requests))
        return must_format("%d changes are waiting for etcd already", FLEET_REQUESTS_MAX);
    if (fleet->member.membership != MEMBERSHIP_OFFLINE)
        return NULL;
    return must_format("etcd is out of reach: %s",
                       *fleet->link.fault ? fleet->link.fault : "it has not answered yet");
}

static char *check_order(const struct fleet *fleet, const char *target, const char *key)
{
    const struct ledger *ledger = &fleet->member.ledger;

    if (strcasecmp(target, "conductor") == 0 || strcasecmp(key, limit_key(target)) != 0)
        return must_format("a fleet shares only a backend's MultiMax and a service's "
                           "TotalMultiMax; set anything else on each gateway");
    if (HASH_COUNT(ledger->orders) == LEDGER_ORDERS_MAX && !ledger_find_order(ledger, target))
        return must_format("%d limits are set for the fleet already; put them in the files",
                           LEDGER_ORDERS_MAX);
    return NULL;
}

static void on_result(struct fleet_requests *requests, const struct fleet_request *request)
{
    struct fleet *fleet = CONTAINER_OF(requests, struct fleet, requests);
    struct control_thread *control = fleet->control;
    const char *key = limit_key(request->subject);

    if (!request->before && !request->fault)
        announce(&control->conductor->event_queue, "fleet", "", "fleet: forgot %s",
                 request->subject);
    if (!request->before || !request->fault || fleet->in_background)
        return;

    AUTO_FREE char *now = config_value(control->config, request->subject, key);

    /* Unless something else has set it since. */
    if (now && strcmp(now, request->after) == 0)
        free(changes_set(control, request->subject, key, request->before));
}

static uint64_t send_request(struct fleet *fleet, struct fleet_request request)
{
    fleet->requests.link = &fleet->link;
    fleet->requests.on_result = on_result;
    return requests_send(&fleet->requests, &fleet->transaction, request);
}

char *control_fleet_result(void *context, uint64_t *awaited)
{
    struct control_thread *control = context;

    return requests_result(&control->conductor->fleet->requests, awaited);
}

char *control_fleet_set(void *context, const char *target, const char *key, const char *value,
                        uint64_t *awaited)
{
    struct control_thread *control = context;
    struct fleet *fleet = control->conductor->fleet;
    char *fault = check_online(fleet);

    fault = fault ? fault : check_order(fleet, target, key);
    if (fault)
        return fault;

    AUTO_FREE char *was = config_value(control->config, target, key);

    /* Here first, which checks the value and gives it its one spelling. */
    fault = changes_set(control, target, key, value);
    if (fault)
        return fault;
    transaction_add(&fleet->transaction,
                    (struct operation){.key = must_format(KEY_ORDER, target),
                                       .value = config_value(control->config, target, key)});
    *awaited = send_request(
        fleet, (struct fleet_request){.subject = must_format("%s", target),
                                      .before = must_format("%s", was),
                                      .after = config_value(control->config, target, key)});
    return NULL;
}

char *control_fleet_forget(void *context, const char *member, bool *alive, uint64_t *awaited)
{
    struct control_thread *control = context;
    struct fleet *fleet = control->conductor->fleet;
    char *fault = check_online(fleet);

    if (fault)
        return fault;

    const struct peer *peer = ledger_find_peer(&fleet->member.ledger, member);

    if (!peer || (!peer->token && !peer->claims))
        return must_format("the fleet has no member %s", quote(member).text);
    if (peer == fleet->member.ledger.self && fleet->member.membership != MEMBERSHIP_CONTESTED)
        return must_format("%s is this gateway", member);
    *alive = peer->alive;
    if (peer->alive)
        return must_format("%s is alive: its lease has not run out", member);
    report_changes(fleet);
    member_forget(peer, &fleet->transaction);
    *awaited = send_request(fleet, (struct fleet_request){.subject = must_format("%s", member)});
    return NULL;
}
