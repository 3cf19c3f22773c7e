#include "fleet/fleet.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "fleet/exchange.h"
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
    AUTO_FREE char *fault = mailbox_call(&fleet->remote->mailbox, exchange_job, fleet);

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
    if (member_is_current(member))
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
    if (member_is_current(&fleet->member))
        orders_review(fleet);
    report_changes(fleet);
    member_prune(&fleet->member);
    if (!fleet->inherited)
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

static char *member_name(const struct remote *remote)
{
    char host[HOST_NAME_MAX + 1] = "";

    if (remote->config->fleet.member)
        return must_format("%s", remote->config->fleet.member);
    gethostname(host, HOST_NAME_MAX);
    for (char *c = host; *c; c++)
        *c = isalnum((unsigned char)*c) || strchr("-.", *c) ? *c : '_';
    return must_format("%s/%s", host, remote_instance(remote)->name);
}

char *fleet_open(struct remote *remote, bool takes_over)
{
    const struct fleet_config *config = &remote->config->fleet;

    if (!config->name)
        return NULL;

    struct fleet *fleet = must_calloc(1, sizeof(*fleet));

    remote->conductor->fleet = fleet;
    fleet->remote = remote;
    fleet->name = member_name(remote);
    fleet->takes_over = takes_over;
    fleet->memo =
        (struct memo){instance_file(remote_instance(remote), "fleet"), config->name, false};
    fleet->tick = must_exist(evtimer_new(remote->base, on_tick, fleet));

    char *fault = link_open(&fleet->link, remote->base, config, &fleet->member);

    fleet->link.on_progress = on_progress;
    return fault;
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

void fleet_start(struct remote *remote)
{
    struct conductor *conductor = remote->conductor;
    struct fleet *fleet = conductor->fleet;

    if (!fleet)
        return;
    recall(fleet, conductor->now - conductor->started);
    if (fleet->inherited)
        settle_inheritance(fleet);
    member_plan(&fleet->member, conductor->now);
    exchange_job(conductor, fleet);
    fleet->started = true;
    event_active(fleet->tick, EV_TIMEOUT, 0);
}

void fleet_stop(struct remote *remote)
{
    struct fleet *fleet = remote->conductor->fleet;

    if (fleet && fleet->started)
        exchange_last(remote->conductor, &fleet->member);
}

static void leave(struct fleet *fleet)
{
    struct member *member = &fleet->member;
    int64_t revision;

    poster_cancel_all(fleet->link.poster);
    memo_write(&fleet->memo, member, false);
    member_leave(member, &fleet->transaction);

    AUTO_FREE char *fault = link_commit(&fleet->link, &fleet->transaction, &revision);

    if (fault)
        log_line("fleet: this member's shares stay with it: %s", fault);
    else if (member_has_running(member))
        log_line("fleet: this member keeps the slots of the connections that still flow");
    else
        unlink(fleet->memo.path);
}

void fleet_close(struct remote *remote)
{
    struct fleet *fleet = remote->conductor->fleet;

    if (!fleet)
        return;
    if (fleet->member.membership == MEMBERSHIP_JOINED)
        leave(fleet);
    else if (fleet->member.joined && fleet->member.membership != MEMBERSHIP_CONTESTED)
        log_line("fleet: this member's shares stay with it, since etcd is out of reach");
    link_close(&fleet->link);
    member_free(&fleet->member);
    event_free(fleet->tick);
    json_decref(fleet->inherited);
    free(fleet->memo.path);
    free(fleet->name);
    free(fleet);
    remote->conductor->fleet = NULL;
}
