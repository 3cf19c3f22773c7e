#include "fleet/fleet.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/memory.h"
#include "core/conductor.h"
#include "core/fleet_shares.h"
#include "fleet/state.h"

#define REVIEW_MS 500
#define ACCOUNTS_PER_TICK_MS 50
/* Less than a lease lasts after its last renewal, so the member cannot have been forgotten since.
 */
#define MEMO_FRESH_MS 3000

static char *exchange_job(struct conductor *conductor, void *argument)
{
    struct fleet *fleet = argument;

    exchange_shares(conductor, &fleet->member);
    conductor->fleet_view = report_summary(fleet);
    return NULL;
}

static bool exchange(struct fleet *fleet)
{
    if (fleet->in_background)
        conductor_wake(fleet->control->conductor);

    AUTO_FREE char *fault = fleet->in_background
                                ? exchange_job(fleet->control->conductor, fleet)
                                : mailbox_call(&fleet->control->mailbox, exchange_job, fleet);

    return !fault;
}

static void save_shares(struct fleet *fleet)
{
    if (fleet->member.memo_is_stale && !fleet->inherited)
        memo_write(&fleet->memo, &fleet->member, true);
    fleet->member.memo_is_stale = false;
}

/* After a crash, etcd has the first word if it can be reached. */
static void settle_inheritance(struct fleet *fleet)
{
    bool online = fleet->member.membership != MEMBERSHIP_OFFLINE;

    if (!online && !fleet->takes_over && fleet->link.failures < fleet->link.config.url_count)
        return;
    memo_restore_shares(fleet->inherited, &fleet->member);
    json_decref(fleet->inherited);
    fleet->inherited = NULL;
    fleet->member.memo_is_stale = true;
}

static void step(struct fleet *fleet)
{
    struct member *member = &fleet->member;

    if (fleet->inherited)
        settle_inheritance(fleet);
    if (!fleet->in_background)
        requests_expire(&fleet->requests, clock_now());
    if (member_is_current(member) && !fleet->in_background)
        orders_obey(fleet);
    if (!exchange(fleet) || (member_plan(member, clock_now()) && !exchange(fleet)))
        return;

    bool proposes = member_propose(member, clock_now(), &fleet->transaction);

    save_shares(fleet);
    if (proposes)
        link_propose(&fleet->link, &fleet->transaction);
}

static void on_progress(struct etcd_link *link)
{
    event_active(CONTAINER_OF(link, struct fleet, link)->tick, EV_TIMEOUT, 0);
}

static void review(struct fleet *fleet)
{
    if (member_is_current(&fleet->member) && !fleet->in_background)
        orders_review(fleet);
    report_changes(fleet);
    member_prune(&fleet->member);
    /* One that is both stopped and silent may rightly be forgotten. */
    if (!fleet->inherited && (!fleet->in_background || member_is_current(&fleet->member)))
        memo_touch(&fleet->memo);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct fleet *fleet = context;
    uint64_t now = clock_now();
    long pause =
        MAX(MEMBER_TICK_MS, HASH_COUNT(fleet->member.ledger.accounts) / ACCOUNTS_PER_TICK_MS);

    (void)fd, (void)what;
    link_tick(&fleet->link, now);
    step(fleet);
    if (now >= fleet->review_at) {
        fleet->review_at = now + REVIEW_MS;
        review(fleet);
    }
    evtimer_add(fleet->tick, (&(struct timeval){pause / 1000, pause % 1000 * 1000}));
}

static char *member_name(const struct control_thread *control)
{
    char host[HOST_NAME_MAX + 1] = "";

    if (control->config->fleet.member)
        return must_format("%s", control->config->fleet.member);
    gethostname(host, HOST_NAME_MAX);
    for (char *c = host; *c; c++)
        *c = isalnum((unsigned char)*c) || strchr("-.", *c) ? *c : '_';
    return must_format("%s/%s", host, control->ops.instance->name);
}

static char *connect_on(struct fleet *fleet, struct event_base *base, struct fleet_config config)
{
    char *fault = link_open(&fleet->link, base, &config, &fleet->member);

    fleet->link.on_progress = on_progress;
    fleet->tick = must_exist(evtimer_new(base, on_tick, fleet));
    return fault;
}

char *fleet_open(struct control_thread *control, bool takes_over)
{
    const struct fleet_config *config = &control->config->fleet;

    if (!config->name)
        return NULL;

    struct fleet *fleet = must_calloc(1, sizeof(*fleet));

    control->conductor->fleet = fleet;
    fleet->control = control;
    fleet->name = member_name(control);
    fleet->takes_over = takes_over;
    fleet->memo = (struct memo){instance_file(control->ops.instance, "fleet"), config->name, false};
    return connect_on(fleet, control->base, *config);
}

static void recall(struct fleet *fleet, uint64_t since_start)
{
    int64_t age = 0;
    json_auto_t *content = memo_read(&fleet->memo, fleet->name, &age);
    AUTO_FREE char *fresh = must_format("%08x%08x%08x", arc4random(), arc4random(), arc4random());

    member_init(&fleet->member, fleet->name,
                json_string_value(json_object_get(content, "token")) ?: fresh, arc4random());
    memo_restore(content, &fleet->member);
    if (content && (fleet->takes_over || (age >= 0 && age <= MEMO_FRESH_MS + (int64_t)since_start)))
        fleet->inherited = json_incref(content);
    else
        memo_write(&fleet->memo, &fleet->member, false);
}

void fleet_start(struct control_thread *control)
{
    struct conductor *conductor = control->conductor;
    struct fleet *fleet = conductor->fleet;

    if (!fleet)
        return;
    recall(fleet, conductor->loop.now - conductor->started);
    if (fleet->inherited)
        settle_inheritance(fleet);
    member_plan(&fleet->member, conductor->loop.now);
    exchange_job(conductor, fleet);
    event_active(fleet->tick, EV_TIMEOUT, 0);
}

enum leaving fleet_leave(struct control_thread *control)
{
    struct fleet *fleet = control->conductor->fleet;
    struct member *member = &fleet->member;

    if (member->membership == MEMBERSHIP_CONTESTED || (!member->joined && !member->history.id))
        return LEAVING_DONE;
    exchange_shares(control->conductor, member);
    if (member_has_running(member))
        return LEAVING_IN_USE;
    if (member->membership != MEMBERSHIP_JOINED || member->to_call)
        return fleet->link.failures < fleet->link.config.url_count ? LEAVING_WAITS
                                                                   : LEAVING_CUT_OFF;
    /* It may take effect even if no verdict comes. */
    for (struct account *account = member->ledger.accounts; account; account = account->hh.next)
        holding_note_sent(&account->own, 0);
    memo_write(&fleet->memo, member, false);
    member_leave(member, &fleet->transaction);

    AUTO_FREE char *fault = link_commit(&fleet->link, &fleet->transaction);

    if (fault) {
        link_fail(&fleet->link, fault);
        return LEAVING_WAITS;
    }
    /* Or it would join again. */
    evtimer_del(fleet->tick);
    poster_cancel_all(fleet->link.poster);
    unlink(fleet->memo.path);
    return LEAVING_DONE;
}

void fleet_disconnect(struct control_thread *control)
{
    struct fleet *fleet = control->conductor->fleet;

    link_close(&fleet->link);
    member_go_offline(&fleet->member);
}

char *fleet_reconnect(struct control_thread *control)
{
    struct fleet *fleet = control->conductor->fleet;

    fleet->in_background = true;
    event_free(fleet->tick);

    char *fault = connect_on(fleet, control->conductor->loop.base, fleet->link.config);

    event_active(fleet->tick, EV_TIMEOUT, 0);
    return fault;
}

void fleet_close(struct control_thread *control)
{
    struct fleet *fleet = control->conductor->fleet;

    if (!fleet)
        return;
    link_close(&fleet->link);
    requests_free(&fleet->requests);
    member_free(&fleet->member);
    event_free(fleet->tick);
    json_decref(fleet->inherited);
    free(fleet->memo.path);
    free(fleet->name);
    free(fleet);
    control->conductor->fleet = NULL;
}
