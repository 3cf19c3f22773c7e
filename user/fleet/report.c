/* What operators see of the fleet: `penstock fleet`, and lines of the log. */
#include "control/json.h"
#include "fleet/fleet.h"
#include "fleet/state.h"

#define DISPUTE_REVIEWS 3 /* a change takes a moment to reach every member */
#define LINES_PER_REVIEW 20

#define SAY(fleet, ...)                                                                            \
    announce(&(fleet)->control->conductor->event_queue, "fleet", "", "fleet: " __VA_ARGS__)

static bool exists(const struct peer *peer)
{
    return peer->token || peer->claims;
}

static bool is_silent(const struct peer *peer)
{
    return exists(peer) && !peer->alive;
}

struct fleet_view report_summary(const struct fleet *fleet)
{
    struct fleet_view view = {.joined = fleet->member.membership == MEMBERSHIP_JOINED,
                              .transactions = fleet->link.transactions,
                              .conflicts = fleet->link.conflicts,
                              .disputed = fleet->disputed};

    for (const struct peer *peer = fleet->member.ledger.peers; peer; peer = peer->hh.next) {
        view.members += exists(peer);
        view.silent += is_silent(peer);
    }
    return view;
}

static void report_membership(struct fleet *fleet)
{
    enum membership membership = fleet->member.membership;

    if (membership == MEMBERSHIP_OFFLINE && fleet->link.failures && !fleet->reported_outage) {
        SAY(fleet, "out of touch with etcd, so the shares stay as they are: %s", fleet->link.fault);
        fleet->reported_outage = true;
        fleet->reported = membership;
    }
    if (membership == fleet->reported || membership < MEMBERSHIP_CONTESTED)
        return;
    if (membership == MEMBERSHIP_JOINED)
        SAY(fleet, "joined %s as %s, through %s", fleet->link.config.name, fleet->name,
            link_server(&fleet->link));
    else
        SAY(fleet, "another daemon is the member %s, so this one has no share; see FleetMember",
            fleet->name);
    fleet->reported = membership;
    fleet->reported_outage = false;
}

static void report_peers(const struct fleet *fleet)
{
    for (struct peer *peer = fleet->member.ledger.peers; peer; peer = peer->hh.next) {
        if (is_silent(peer) && !peer->reported_silent)
            SAY(fleet, "%s is silent, and keeps its shares until it returns or is forgotten",
                peer->name);
        else if (peer->reported_silent && !is_silent(peer))
            SAY(fleet, "%s %s", peer->name, peer->alive ? "is back" : "is gone");
        peer->reported_silent = is_silent(peer);
    }
}

/* Members that are alive answer within seconds, so only the silent ones are named. */
static void report_roll_call(struct fleet *fleet)
{
    const struct ledger *ledger = &fleet->member.ledger;

    if (ledger->called && !fleet->reported_roll_call)
        SAY(fleet, "etcd has lost data, so no share grows until every member has reported its own");
    else if (!ledger->called && fleet->reported_roll_call)
        SAY(fleet, "every member has reported its shares, or is forgotten");
    fleet->reported_roll_call = ledger->called;
    for (struct peer *peer = ledger->peers; peer; peer = peer->hh.next) {
        bool missing = peer->called && !peer->alive && fleet->member.trusts;

        if (missing && !peer->reported_missing)
            SAY(fleet, "no share grows until %s returns or is forgotten", peer->name);
        peer->reported_missing = missing;
    }
}

static bool is_disputed(const struct account *account)
{
    return !account->own.usage.retired && account->own.lowest != account->own.highest;
}

static bool has_corrupt_claim(const struct account *account)
{
    for (size_t i = 0; i < account->claim_count; i++)
        if (account->claims[i].corrupt)
            return true;
    return false;
}

static void report_dispute(const struct fleet *fleet, const struct account *account)
{
    struct event_queue *event_queue = &fleet->control->conductor->event_queue;
    const char *target = account->own.target;

    if (has_corrupt_claim(account))
        announce(event_queue, "fleet", target,
                 "a member's claim in etcd cannot be read, so the shares stay as they are");
    else
        announce(event_queue, "fleet", target,
                 "the fleet's members disagree on %s, and use the lowest: %u",
                 strchr(target, '/') ? "MultiMax" : "TotalMultiMax", account->own.lowest);
}

static void report_disputes(struct fleet *fleet)
{
    unsigned lines = 0;

    fleet->disputed = 0;
    for (struct account *account = fleet->member.ledger.accounts; account;
         account = account->hh.next) {
        if (!account->own.present || (!is_disputed(account) && !has_corrupt_claim(account)))
            account->disputed = 0;
        else if (account->disputed == DISPUTE_REVIEWS)
            fleet->disputed++;
        else if (++account->disputed == DISPUTE_REVIEWS && lines++ < LINES_PER_REVIEW)
            report_dispute(fleet, account);
    }
}

void report_changes(struct fleet *fleet)
{
    report_membership(fleet);
    if (fleet->member.membership != MEMBERSHIP_JOINED)
        return;
    report_peers(fleet);
    report_roll_call(fleet);
    report_disputes(fleet);
}

static json_t *describe_claim(const struct fleet *fleet, const struct account *account,
                              const struct claim *claim)
{
    bool own = claim->peer == fleet->member.ledger.self && account->own.present &&
               fleet->member.membership != MEMBERSHIP_CONTESTED;
    json_t *object = json_object();

    put_text(object, "member", claim->peer->name);
    put_limit(object, "share", claim->share);
    put_number(object, "used", own ? account->own.usage.running : claim->used);
    put_number(object, "wanted", own ? MIN(account->own.want, account->own.lowest) : claim->want);
    put_limit(object, "limit", claim->limit);
    put(object, "corrupt", json_boolean(claim->corrupt));
    return object;
}

static int by_member(const void *a, const void *b)
{
    return strcmp(((const struct claim *)a)->peer->name, ((const struct claim *)b)->peer->name);
}

static json_t *describe_account(const struct fleet *fleet, struct account *account)
{
    json_t *object = json_object();
    json_t *shares = json_array();
    uint32_t limit = account->own.lowest;
    uint64_t occupied = 0;
    uint64_t stranded = 0;
    uint64_t used = 0;

    qsort(account->claims, account->claim_count, sizeof(*account->claims), by_member);
    for (size_t i = 0; i < account->claim_count; i++) {
        const struct claim *claim = &account->claims[i];
        json_t *share = describe_claim(fleet, account, claim);

        occupied += claim_occupies(claim);
        stranded += claim->peer->alive ? 0 : claim_occupies(claim);
        used += (uint64_t)json_integer_value(json_object_get(share, "used"));
        json_array_append_new(shares, share);
    }
    put_text(object, "name", account->name);
    put(object, "target", account->own.present ? json_text(account->own.target) : json_null());
    put_limit(object, "limit", limit);
    put_number(object, "used", used);
    put_limit(object, "free", limit == UNLIMITED ? limit : limit - MIN(limit, occupied));
    put_number(object, "stranded", limit == UNLIMITED ? 0 : MIN(stranded, limit));
    put(object, "disputed", json_boolean(is_disputed(account)));
    put(object, "shares", shares);
    return object;
}

static int by_name(const struct peer *a, const struct peer *b)
{
    return strcmp(a->name, b->name);
}

char *control_fleet_describe(void *context, const char *service, json_t *reply)
{
    struct control_thread *control = context;

    static const char *const states[] = {[MEMBERSHIP_OFFLINE] = "offline",
                                         [MEMBERSHIP_JOINING] = "joining",
                                         [MEMBERSHIP_CONTESTED] = "name_taken",
                                         [MEMBERSHIP_JOINED] = "joined"};
    struct fleet *fleet = control->conductor->fleet;

    if (!fleet)
        return must_format(NO_FLEET_TEXT);

    char *fault =
        service ? config_resolve(control->config, service, &(struct config_target){}) : NULL;

    if (fault)
        return fault;

    struct ledger *ledger = &fleet->member.ledger;
    bool offline = fleet->member.membership == MEMBERSHIP_OFFLINE;
    AUTO_FREE char *start = must_format("%s%s", service ?: "", service ? "/" : "");
    json_t *members = json_array();
    json_t *awaited = json_array();
    json_t *limits = json_array();

    HASH_SORT(ledger->peers, by_name);
    for (const struct peer *peer = ledger->peers; peer; peer = peer->hh.next)
        if (exists(peer))
            json_array_append_new(members, json_pack("{ssss}", "name", peer->name, "state",
                                                     peer->alive ? "live" : "silent"));
    for (const struct peer *peer = ledger->peers; peer; peer = peer->hh.next)
        if (peer->called)
            json_array_append_new(awaited, json_text(peer->name));
    for (struct account *account = ledger->accounts; account; account = account->hh.next)
        if (account->claim_count && strncmp(account->name, start, strlen(start)) == 0)
            json_array_append_new(limits, describe_account(fleet, account));
    put_text(reply, "fleet", fleet->link.config.name);
    put_text(reply, "member", fleet->name);
    put_text(reply, "state", states[fleet->member.membership]);
    put(reply, "etcd", offline ? json_null() : json_text(link_server(&fleet->link)));
    put(reply, "etcd_error",
        offline && *fleet->link.fault ? json_text(fleet->link.fault) : json_null());
    put(reply, "members", members);
    put(reply, "awaited", awaited);
    put(reply, "limits", limits);
    return NULL;
}
