#include "fleet/fleet.h"

#include <ctype.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/memory.h"
#include "fleet/state.h"

#define REVIEW_MS 500
#define LIMITS_PER_TICK_MS 50
/* A cache this young is safe: the lease has not run out, so the member cannot be forgotten yet. */
#define CACHE_FRESH_MS 3000

static bool exchange(struct fleet *fleet)
{
    return fleet->callbacks.exchange(fleet->callbacks.context, &fleet->member);
}

static void save_shares(struct fleet *fleet)
{
    if (fleet->member.cache_is_stale && !fleet->inherited)
        share_cache_write(&fleet->cache, &fleet->member, true);
    fleet->member.cache_is_stale = false;
}

/* After a crash, the cached shares are used only once etcd has answered, or cannot be reached. */
static void use_inherited_shares(struct fleet *fleet)
{
    bool online = fleet->member.membership != MEMBERSHIP_OFFLINE;

    if (!online && !fleet->takes_over && fleet->link.failures < fleet->link.config.url_count)
        return;
    share_cache_restore_shares(fleet->inherited, &fleet->member);
    json_decref(fleet->inherited);
    fleet->inherited = NULL;
    fleet->member.cache_is_stale = true;
}

static void step(struct fleet *fleet)
{
    struct member *member = &fleet->member;

    if (fleet->inherited)
        use_inherited_shares(fleet);
    if (!fleet->in_background)
        fleet_expire_commands(fleet, clock_now());
    if (member_is_current(member) && !fleet->in_background)
        fleet_apply_settings(fleet);
    if (!exchange(fleet) || (member_plan(member, clock_now()) && !exchange(fleet)))
        return;

    bool proposes = member_propose(member, clock_now(), &fleet->transaction);

    save_shares(fleet);
    if (proposes)
        link_propose(&fleet->link, &fleet->transaction);
}

static void review(struct fleet *fleet)
{
    if (member_is_current(&fleet->member) && !fleet->in_background)
        fleet_withdraw_settings(fleet);
    fleet_log_changes(fleet);
    member_prune(&fleet->member);
    /* A member that is both stopped and cut off may be forgotten, so its cache must grow old. */
    if (!fleet->inherited && (!fleet->in_background || member_is_current(&fleet->member)))
        share_cache_touch(&fleet->cache);
}

static void on_tick(evutil_socket_t, short, void *context)
{
    struct fleet *fleet = context;
    uint64_t now = clock_now();
    long pause = MAX(MEMBER_TICK_MS, HASH_COUNT(fleet->member.replica.limits) / LIMITS_PER_TICK_MS);

    link_tick(&fleet->link, now);
    step(fleet);
    if (now >= fleet->review_at) {
        fleet->review_at = now + REVIEW_MS;
        review(fleet);
    }
    evtimer_add(fleet->tick, (&(struct timeval){pause / 1000, pause % 1000 * 1000}));
}

static char *member_name(const struct fleet_config *config, const struct instance *instance)
{
    char host[HOST_NAME_MAX + 1] = "";

    if (config->member)
        return must_format("%s", config->member);
    gethostname(host, HOST_NAME_MAX);
    for (char *c = host; *c; c++)
        *c = isalnum((unsigned char)*c) || strchr("-.", *c) ? *c : '_';
    return must_format("%s/%s", host, instance->name);
}

static char *connect_on(struct fleet *fleet, struct event_base *base, struct fleet_config config)
{
    char *fault = link_open(&fleet->link, base, &config, &fleet->member);

    fleet->link.tick = fleet->tick = must_exist(evtimer_new(base, on_tick, fleet));
    return fault;
}

char *fleet_open(struct fleet **opened, struct event_base *base, const struct instance *instance,
                 const struct fleet_callbacks *callbacks, bool takes_over)
{
    const struct fleet_config *config = &callbacks->config(callbacks->context)->fleet;
    struct fleet *fleet = must_calloc(1, sizeof(*fleet));

    fleet->callbacks = *callbacks;
    fleet->name = member_name(config, instance);
    fleet->takes_over = takes_over;
    fleet->cache = (struct share_cache){instance_file(instance, "fleet"), config->name, false};
    *opened = fleet;
    return connect_on(fleet, base, *config);
}

void fleet_start(struct fleet *fleet, uint64_t uptime_ms)
{
    int64_t age = 0;
    json_auto_t *content = share_cache_read(&fleet->cache, fleet->name, &age);
    AUTO_FREE char *fresh = must_format("%08x%08x%08x", arc4random(), arc4random(), arc4random());

    member_init(&fleet->member, fleet->name,
                json_string_value(json_object_get(content, "token")) ?: fresh, arc4random());
    share_cache_restore(content, &fleet->member);
    if (content && (fleet->takes_over || (age >= 0 && age <= CACHE_FRESH_MS + (int64_t)uptime_ms)))
        fleet->inherited = json_incref(content);
    else
        share_cache_write(&fleet->cache, &fleet->member, false);
    if (fleet->inherited)
        use_inherited_shares(fleet);
    member_plan(&fleet->member, clock_now());
    exchange(fleet);
    event_active(fleet->tick, EV_TIMEOUT, 0);
}

enum leaving fleet_leave(struct fleet *fleet)
{
    struct member *member = &fleet->member;

    if (member->membership == MEMBERSHIP_CONTESTED || (!member->joined && !member->history.id))
        return LEAVING_DONE;
    exchange(fleet);
    if (member_has_running(member))
        return LEAVING_IN_USE;
    if (member->membership != MEMBERSHIP_JOINED || member->to_call)
        return fleet->link.failures < fleet->link.config.url_count ? LEAVING_WAITS
                                                                   : LEAVING_CUT_OFF;
    /* The transaction may take effect even if no reply comes, so the shares go first. */
    for (struct shared_limit *limit = member->replica.limits; limit; limit = limit->hh.next)
        own_share_note_sent(&limit->own, 0);
    share_cache_write(&fleet->cache, member, false);
    member_leave(member, &fleet->transaction);

    AUTO_FREE char *fault = link_commit(&fleet->link, &fleet->transaction);

    if (fault) {
        link_fail(&fleet->link, fault);
        return LEAVING_WAITS;
    }
    /* The next tick would join again. */
    evtimer_del(fleet->tick);
    rpc_cancel_all(fleet->link.client);
    unlink(fleet->cache.path);
    return LEAVING_DONE;
}

void fleet_disconnect(struct fleet *fleet)
{
    link_close(&fleet->link);
    member_go_offline(&fleet->member);
}

char *fleet_reconnect(struct fleet *fleet, struct event_base *base)
{
    fleet->in_background = true;
    event_free(fleet->tick);

    char *fault = connect_on(fleet, base, fleet->link.config);

    event_active(fleet->tick, EV_TIMEOUT, 0);
    return fault;
}

void fleet_close(struct fleet *fleet)
{
    if (!fleet)
        return;
    link_close(&fleet->link);
    fleet_free_commands(fleet);
    member_free(&fleet->member);
    event_free(fleet->tick);
    json_decref(fleet->inherited);
    free(fleet->cache.path);
    free(fleet->name);
    free(fleet);
}
