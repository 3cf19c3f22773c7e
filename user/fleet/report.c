/* What operators see of the fleet: `penstock fleet`, and lines of the log. */
#include "config/json.h"
#include "fleet/state.h"

#define DISPUTE_REVIEWS 3 /* a change takes a moment to reach every member */
#define LINES_PER_REVIEW 20

#define SAY(fleet, ...) fleet_notify(fleet, "", "fleet: " __VA_ARGS__)

void fleet_notify(const struct fleet *fleet, const char *target, const char *format, ...)
{
    char text[LINE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fleet->callbacks.on_notice(fleet->callbacks.context, target, text);
}

static bool exists(const struct peer *peer)
{
    return peer->token || peer->claims;
}

static bool is_silent(const struct peer *peer)
{
    return exists(peer) && !peer->alive;
}

struct fleet_view fleet_summarize(const struct fleet *fleet)
{
    if (!fleet)
        return (struct fleet_view){};

    struct fleet_view view = {.joined = fleet->member.membership == MEMBERSHIP_JOINED,
                              .transactions = fleet->link.transactions,
                              .conflicts = fleet->link.conflicts,
                              .disputed = fleet->disputed};

    for (const struct peer *peer = fleet->member.replica.peers; peer; peer = peer->hh.next) {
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
    for (struct peer *peer = fleet->member.replica.peers; peer; peer = peer->hh.next) {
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
    const struct replica *replica = &fleet->member.replica;

    if (replica->called && !fleet->reported_roll_call)
        SAY(fleet, "etcd has lost data, so no share grows until every member has reported its own");
    else if (!replica->called && fleet->reported_roll_call)
        SAY(fleet, "every member has reported its shares, or is forgotten");
    fleet->reported_roll_call = replica->called;
    for (struct peer *peer = replica->peers; peer; peer = peer->hh.next) {
        bool missing = peer->called && !peer->alive && fleet->member.trusts;

        if (missing && !peer->reported_missing)
            SAY(fleet, "no share grows until %s returns or is forgotten", peer->name);
        peer->reported_missing = missing;
    }
}

static bool is_disputed(const struct shared_limit *limit)
{
    return !limit->own.usage.retired && limit->own.lowest != limit->own.highest;
}

static bool has_corrupt_claim(const struct shared_limit *limit)
{
    for (size_t i = 0; i < limit->claim_count; i++)
        if (limit->claims[i].corrupt)
            return true;
    return false;
}

static void report_dispute(const struct fleet *fleet, const struct shared_limit *limit)
{
    const char *target = limit->own.target;

    if (has_corrupt_claim(limit))
        fleet_notify(fleet, target,
                     "a member's claim in etcd cannot be read, so the shares stay as they are");
    else
        fleet_notify(fleet, target, "the fleet's members disagree on %s, and use the lowest: %u",
                     limit_key(target), limit->own.lowest);
}

static void report_disputes(struct fleet *fleet)
{
    unsigned lines = 0;

    fleet->disputed = 0;
    for (struct shared_limit *limit = fleet->member.replica.limits; limit; limit = limit->hh.next) {
        if (!limit->own.present || (!is_disputed(limit) && !has_corrupt_claim(limit)))
            limit->disputed = 0;
        else if (limit->disputed == DISPUTE_REVIEWS)
            fleet->disputed++;
        else if (++limit->disputed == DISPUTE_REVIEWS && lines++ < LINES_PER_REVIEW)
            report_dispute(fleet, limit);
    }
}

void fleet_log_changes(struct fleet *fleet)
{
    report_membership(fleet);
    if (fleet->member.membership != MEMBERSHIP_JOINED)
        return;
    report_peers(fleet);
    report_roll_call(fleet);
    report_disputes(fleet);
}

static json_t *describe_claim(const struct fleet *fleet, const struct shared_limit *limit,
                              const struct claim *claim)
{
    bool own = claim->peer == fleet->member.replica.self && limit->own.present &&
               fleet->member.membership != MEMBERSHIP_CONTESTED;
    json_t *object = json_object();

    put_text(object, "member", claim->peer->name);
    put_limit(object, "share", claim->share);
    put_number(object, "used", own ? limit->own.usage.running : claim->used);
    put_number(object, "wanted", own ? MIN(limit->own.want, limit->own.lowest) : claim->want);
    put_limit(object, "limit", claim->limit);
    put(object, "corrupt", json_boolean(claim->corrupt));
    return object;
}

static int by_member(const void *a, const void *b)
{
    return strcmp(((const struct claim *)a)->peer->name, ((const struct claim *)b)->peer->name);
}

static json_t *describe_limit(const struct fleet *fleet, struct shared_limit *limit)
{
    json_t *object = json_object();
    json_t *shares = json_array();
    uint32_t lowest = limit->own.lowest;
    uint64_t occupied = 0;
    uint64_t stranded = 0;
    uint64_t used = 0;

    qsort(limit->claims, limit->claim_count, sizeof(*limit->claims), by_member);
    for (size_t i = 0; i < limit->claim_count; i++) {
        const struct claim *claim = &limit->claims[i];
        json_t *share = describe_claim(fleet, limit, claim);

        occupied += claim_occupies(claim);
        stranded += claim->peer->alive ? 0 : claim_occupies(claim);
        used += (uint64_t)json_integer_value(json_object_get(share, "used"));
        json_array_append_new(shares, share);
    }
    put_text(object, "name", limit->name);
    put(object, "target", limit->own.present ? json_text(limit->own.target) : json_null());
    put_limit(object, "limit", lowest);
    put_number(object, "used", used);
    put_limit(object, "free", lowest == UNLIMITED ? lowest : lowest - MIN(lowest, occupied));
    put_number(object, "stranded", lowest == UNLIMITED ? 0 : MIN(stranded, lowest));
    put(object, "disputed", json_boolean(is_disputed(limit)));
    put(object, "shares", shares);
    return object;
}

static int by_name(const struct peer *a, const struct peer *b)
{
    return strcmp(a->name, b->name);
}

char *fleet_describe(struct fleet *fleet, const char *service, json_t *reply)
{
    static const char *const states[] = {[MEMBERSHIP_OFFLINE] = "offline",
                                         [MEMBERSHIP_JOINING] = "joining",
                                         [MEMBERSHIP_CONTESTED] = "name_taken",
                                         [MEMBERSHIP_JOINED] = "joined"};

    if (!fleet)
        return must_format(NO_FLEET_TEXT);

    char *fault =
        service ? config_resolve(running_config(fleet), service, &(struct config_target){}) : NULL;

    if (fault)
        return fault;

    struct replica *replica = &fleet->member.replica;
    bool offline = fleet->member.membership == MEMBERSHIP_OFFLINE;
    AUTO_FREE char *start = must_format("%s%s", service ?: "", service ? "/" : "");
    json_t *members = json_array();
    json_t *awaited = json_array();
    json_t *limits = json_array();

    HASH_SORT(replica->peers, by_name);
    for (const struct peer *peer = replica->peers; peer; peer = peer->hh.next) {
        if (exists(peer))
            json_array_append_new(members, json_pack("{ssss}", "name", peer->name, "state",
                                                     peer->alive ? "live" : "silent"));
        if (peer->called)
            json_array_append_new(awaited, json_text(peer->name));
    }
    for (struct shared_limit *limit = replica->limits; limit; limit = limit->hh.next)
        if (limit->claim_count && strncmp(limit->name, start, strlen(start)) == 0)
            json_array_append_new(limits, describe_limit(fleet, limit));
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
