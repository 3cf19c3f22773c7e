#include "fleet/link.h"

#include "base/loop.h"
#include "base/memory.h"
#include "config/text.h"
#include "fleet/etcd.h"

#define PAGE_TIMEOUT_MS 4000
#define RENEW_MS 1000
#define WATCH_PATIENCE_MS 4000
#define RETRY_MS 100
#define RETRY_MS_MOST 1000

const char *link_server(const struct etcd_link *link)
{
    return link->config.urls[link->server];
}

void link_fail(struct etcd_link *link, const char *cause)
{
    AUTO_FREE char *text = text_ascii(cause);
    unsigned rounds = link->failures++ / link->config.url_count;
    unsigned pause = MIN(RETRY_MS * (rounds + 1ULL), RETRY_MS_MOST);

    snprintf(link->fault, sizeof(link->fault), "%s: %s", link_server(link), text);
    rpc_cancel_all(link->client);
    member_go_offline(link->member);
    link->server = (link->server + 1) % link->config.url_count;
    link->started = false;
    link->due = clock_now() + pause / 2 + arc4random_uniform(pause);
}

/* Returns false, and fails the link, for a fault or an error from etcd. */
static bool accept_reply(struct etcd_link *link, const json_t *reply, const char *fault)
{
    fault = fault ?: etcd_error(reply);
    if (fault)
        link_fail(link, fault);
    return !fault;
}

static void send_rpc(struct etcd_link *link, const char *path, json_t *body, long timeout_ms,
                     rpc_handler *handler)
{
    rpc_send(link->client, (struct rpc_request){link_server(link), path, body, timeout_ms}, handler,
             link);
}

static void on_renewed(void *context, const json_t *reply, const char *fault)
{
    struct etcd_link *link = context;

    if (!accept_reply(link, reply, fault))
        return;
    if (!etcd_number(json_object_get(reply, "result"), "TTL")) {
        link_fail(link, "the lease ran out");
        return;
    }
    link->failures = 0;
    link->due = clock_now() + RENEW_MS;
}

static void on_granted(void *context, const json_t *reply, const char *fault)
{
    struct etcd_link *link = context;

    link->lease = etcd_number(reply, "ID");
    if (!accept_reply(link, reply, fault) ||
        !accept_reply(link, NULL, link->lease ? NULL : "it granted no lease"))
        return;
    link->due = clock_now() + RENEW_MS;
    member_go_online(link->member);
    event_active(link->tick, EV_TIMEOUT, 0);
}

static void on_events(void *context, const json_t *message, const char *fault)
{
    struct etcd_link *link = context;
    struct member *member = link->member;
    bool was_behind = member->replica.revision < member->written;

    if (accept_reply(link, message, fault) &&
        accept_reply(link, NULL, etcd_read_events(link->prefix, message, &member->replica)) &&
        was_behind && member_is_current(member))
        event_active(link->tick, EV_TIMEOUT, 0);
}

static void on_page(void *context, const json_t *reply, const char *fault)
{
    struct etcd_link *link = context;
    struct replica *replica = &link->member->replica;
    json_auto_t *next = NULL;

    if (!accept_reply(link, reply, fault))
        return;
    if (!link->listed) {
        link->listed = etcd_revision(reply);
        replica_clear(replica);
        replica_prune(replica);
    }
    if (!accept_reply(link, NULL, etcd_read_page(link->prefix, reply, replica, &next)))
        return;
    if (next) {
        send_rpc(link, "/v3/kv/range", etcd_list(link->prefix, next, link->listed), PAGE_TIMEOUT_MS,
                 on_page);
        return;
    }
    replica->revision = link->listed;
    send_rpc(link, "/v3/watch", etcd_watch(link->prefix, link->listed), 0, on_events);
    send_rpc(link, "/v3/lease/grant", json_pack("{si}", "TTL", MEMBER_LEASE_MS / 1000),
             LINK_REQUEST_TIMEOUT_MS, on_granted);
}

void link_tick(struct etcd_link *link, uint64_t now)
{
    const struct member *member = link->member;

    if (member_is_evicted(member))
        link_fail(link, "this member's lease ran out, or its key was changed");
    else if (member->membership == MEMBERSHIP_JOINED &&
             member->replica.revision < member->written &&
             now > link->written_at + WATCH_PATIENCE_MS)
        link_fail(link, "the watch has fallen behind");
    if (now < link->due)
        return;
    link->due = NEVER;
    if (link->started) {
        send_rpc(link, "/v3/lease/keepalive",
                 json_pack("{so}", "ID", json_sprintf("%lld", (long long)link->lease)),
                 LINK_REQUEST_TIMEOUT_MS, on_renewed);
        return;
    }
    link->started = true;
    link->listed = 0;
    send_rpc(link, "/v3/kv/range", etcd_list(link->prefix, NULL, 0), PAGE_TIMEOUT_MS, on_page);
}

static struct rpc_request request_for(struct etcd_link *link, struct transaction *transaction)
{
    json_t *body = etcd_transaction(link->prefix, transaction, link->lease);

    transaction_clear(transaction);
    link->transactions++;
    return (struct rpc_request){link_server(link), "/v3/kv/txn", body, LINK_REQUEST_TIMEOUT_MS};
}

void link_request(struct etcd_link *link, struct transaction *transaction, rpc_handler *handler,
                  void *context)
{
    rpc_send(link->client, request_for(link, transaction), handler, context);
}

static void on_verdict(void *context, const json_t *reply, const char *fault)
{
    struct etcd_link *link = context;
    enum verdict verdict = etcd_verdict(reply);

    if (!accept_reply(link, reply, fault) ||
        !accept_reply(link, NULL, verdict == VERDICT_UNKNOWN ? "it gave no verdict" : NULL))
        return;
    link->written_at = clock_now();
    link->conflicts += verdict == VERDICT_CONFLICT;
    member_conclude(link->member, verdict, etcd_revision(reply), link->written_at);
    if (verdict == VERDICT_DONE && member_is_current(link->member))
        event_active(link->tick, EV_TIMEOUT, 0);
}

void link_propose(struct etcd_link *link, struct transaction *transaction)
{
    link_request(link, transaction, on_verdict, link);
}

static void on_any_verdict(void *context, const json_t *reply, const char *fault)
{
    accept_reply(context, reply, fault);
}

void link_send(struct etcd_link *link, struct transaction *transaction)
{
    link_request(link, transaction, on_any_verdict, link);
}

char *link_judge(const struct etcd_link *link, const json_t *reply, const char *fault)
{
    enum verdict verdict = etcd_verdict(reply);

    if (verdict != VERDICT_UNKNOWN)
        return verdict == VERDICT_DONE ? NULL : must_format("the fleet has changed meanwhile");

    AUTO_FREE char *cause = text_ascii(fault ?: etcd_error(reply) ?: "it gave no verdict");

    return must_format("etcd did not confirm the change: %s: %s", link_server(link), cause);
}

char *link_commit(struct etcd_link *link, struct transaction *transaction)
{
    json_auto_t *reply = NULL;
    AUTO_FREE char *fault = rpc_call(link->client, request_for(link, transaction), &reply);

    return link_judge(link, reply, fault);
}

char *link_open(struct etcd_link *link, struct event_base *base, const struct fleet_config *config,
                struct member *member)
{
    *link = (struct etcd_link){.member = member,
                               .config = *config,
                               .prefix = must_format("penstock/%s/", config->name),
                               .server = arc4random_uniform(config->url_count)};
    return rpc_open(&link->client, base, config);
}

void link_close(struct etcd_link *link)
{
    if (link->client)
        rpc_close(link->client);
    free(link->prefix);
    link->client = NULL;
    link->prefix = NULL;
}
