#include "core/health.h"

#include <errno.h>
#include <sys/param.h>

#include "core/capacity.h"
#include "core/dispatch.h"
#include "core/flow_watch.h"
#include "core/sweep.h"

#define BUSY_PAUSE_MS 5
#define SHORTAGE_PAUSE_MS 50
#define FAILURE_PAUSE_MS_LEAST 10
#define FAILURE_PAUSE_MS_MOST 250

bool health_is_down(const struct backend *backend)
{
    return backend->health.down || backend->advice.down;
}

bool health_awaits_check(const struct backend *backend)
{
    return backend->check && !backend->health.checked && !backend->health.down;
}

bool health_is_paused(const struct backend *backend)
{
    return health_awaits_check(backend) ||
           backend->service->loop->now < backend->health.connects.paused_until;
}

static void clear_failures(struct backend *backend)
{
    struct connect_history *connects = &backend->health.connects;

    *connects = (struct connect_history){.succeeded_at = connects->succeeded_at};
    sched_succeed(&backend->sched);
}

void health_changed(struct backend *backend)
{
    if (!health_is_down(backend))
        clear_failures(backend);
    else if (backend->config.on_down == ON_DOWN_RESET)
        sweep_request(backend->service->all->sweep, SWEEP_HEALTH);
    capacity_publish(backend);
}

static void note_fault(struct backend *backend, const char *fault)
{
    snprintf(backend->health.detail, sizeof(backend->health.detail), "%s", fault ?: "");
}

static void set_down(struct backend *backend, bool down)
{
    struct health *health = &backend->health;

    if (health->down == down)
        return;
    health->down = down;
    health->hung = health->unreachable = false;
    health->streak = health->handshake_streak = health->failed_connects = 0;
    backend->failure_logged = false;
    backend_announce(backend, "%s%s", down ? "down: " : "up", health->detail);
    health_changed(backend);
}

static void set_unreachable(struct backend *backend, const char *fault)
{
    note_fault(backend, fault);
    set_down(backend, true);
    backend->health.unreachable = true;
}

/* Adds a result to a streak. True if the backend's state must now change. */
static bool completes_streak(const struct backend *backend, uint32_t *streak, bool failed)
{
    const struct health *health = &backend->health;

    *streak = failed == health->down ? 0 : *streak + 1;
    return *streak >= (health->down ? backend->config.check_rise : backend->config.check_fall) ||
           (health_awaits_check(backend) && failed && !health->too_full);
}

void health_checked(struct backend *backend, const char *fault, bool connected)
{
    struct health *health = &backend->health;
    bool failed = fault != NULL;
    bool first = !health->checked;

    note_fault(backend, fault);
    health->hung &= !failed;
    health->checks_failed += failed;
    health->too_full = false;
    if (connected && failed)
        health->unreachable = false;
    else if (connected)
        health->handshake_streak = 0;

    bool changes = completes_streak(backend, &health->streak, failed);

    health->checked = true;
    if (changes && failed && !connected)
        set_unreachable(backend, fault);
    else if (changes)
        set_down(backend, failed);
    else if (first)
        capacity_publish(backend);
}

void health_handshake_checked(struct backend *backend, const char *fault)
{
    struct health *health = &backend->health;

    health->checks_failed += fault != NULL;
    if (health->down && !health->unreachable)
        return;
    if (fault || !health->streak || health->down)
        note_fault(backend, fault);

    bool changes = completes_streak(backend, &health->handshake_streak, fault != NULL);

    if (changes && fault) {
        set_unreachable(backend, fault);
    } else if (changes) {
        health->checked = false;
        set_down(backend, false);
    }
    health->too_full |= !fault && health_awaits_check(backend);
}

/* Clients fail in bursts, and one moment's trouble must count once, however many met it. */
static void count_failed_connect(struct backend *backend, const char *cause)
{
    struct health *health = &backend->health;
    const struct backend_config *config = &backend->config;
    uint64_t now = backend->service->loop->now;

    if (!backend->check || !config->check_passive || health->down ||
        (health->failed_connects &&
         now < health->connects.counted_at + MIN(config->check_interval, SCHED_BACKOFF_MS)))
        return;
    health->connects.counted_at = now;
    if (++health->failed_connects >= config->check_fall)
        set_unreachable(backend, cause);
}

void health_connect_failed(struct backend *backend, const char *cause)
{
    const struct backend_config *config = &backend->config;

    backend->failures++;
    if (!backend->failure_logged && backend->service->loop->now >= backend->quiet_until) {
        backend->failure_logged = true;
        backend->quiet_until = backend->service->loop->now + LOG_QUIET_MS;
        announce(backend->service->events, "health", backend_name(backend).text, "failing: %s %s",
                 config->socket_path ?: endpoint_text(&config->endpoint).text, cause);
    }
    capacity_note_end(backend, 0, false);
    count_failed_connect(backend, cause);
}

void health_connect_succeeded(struct backend *backend)
{
    struct health *health = &backend->health;

    health->failed_connects = 0;
    health->connects.busy_since = 0;
    health->connects.succeeded_at = backend->service->loop->now;
    if (!backend->sched.failing)
        return;
    if (backend->failure_logged)
        backend_announce(backend, "takes connections again");
    backend->failure_logged = false;
    clear_failures(backend);
    capacity_publish(backend);
}

void health_note_answer(struct backend *backend)
{
    backend->path.answered_at = backend->service->loop->now;
    health_connect_succeeded(backend);
}

void health_look_for_hang(struct backend *backend)
{
    const struct sweep *sweep = backend->service->all->sweep;
    struct stall_sample *stall = &backend->stall;
    uint32_t walks_done = sweep->walks - (sweep->tasks != 0);

    if ((backend->health.down && !backend->health.hung) || stall->walk > walks_done)
        return;
    /* Pooled connections may never free a slot for the check that would bring it up. */
    if (stall->walk && backend->health.hung && (stall->has_spoken || !stall->unanswered)) {
        note_fault(backend, NULL);
        set_down(backend, false);
    } else if (stall->walk && !stall->has_spoken && stall->unanswered &&
               stall->unanswered * 2 >= stall->connections) {
        note_fault(backend, "it is full, and has answered nothing for CheckStall");
        set_down(backend, true);
        backend->health.hung = true;
    }
    *stall = (struct stall_sample){.walk = sweep->walks + 1};
    sweep_request(backend->service->all->sweep, SWEEP_HEALTH);
}

static void add_to_sample(struct backend *backend, struct relay_traffic traffic)
{
    uint64_t now = backend->service->loop->now;
    bool long_ago = now - MIN(now, traffic.active) >= backend->config.check_stall;

    backend->stall.connections++;
    backend->stall.unanswered += traffic.client_spoke_last && long_ago;
    backend->stall.has_spoken |= !traffic.client_spoke_last && !long_ago;
}

void health_visit(struct ticket *ticket)
{
    if (!ticket_is(ticket, IS_ESTABLISHED | ON_KERNEL_LANE))
        return;

    struct backend *backend = ticket_target(ticket);
    bool resets = health_is_down(backend) && backend->config.on_down == ON_DOWN_RESET;
    bool forwarded = ticket_is(ticket, ON_KERNEL_LANE);
    struct flow flow;

    if ((!resets && backend->stall.walk != ticket->service->all->sweep->walks) ||
        (forwarded && !flow_watch_review(ticket, &flow)) || !ticket_is(ticket, IS_ESTABLISHED))
        return;
    if (resets)
        ticket_cut(ticket, ENDING_BACKEND_DOWN);
    else
        add_to_sample(backend, ticket_traffic(ticket, forwarded ? &flow : NULL));
}

static void pause_for(struct backend *backend, uint64_t length)
{
    backend->health.connects.paused_until = backend->service->loop->now + length;
    capacity_publish(backend);
}

bool health_back_off_after_failure(struct backend *backend, uint64_t since)
{
    struct connect_history *connects = &backend->health.connects;
    struct sched_group *group = backend->sched.group;
    uint64_t now = backend->service->loop->now;

    if (connects->loops)
        return false;
    if (!connects->failing_since)
        connects->failing_since = since;
    group->patient_until = MAX(group->patient_until,
                               connects->failing_since + backend->service->config->connect_timeout);

    /* Failed connects will put a checked backend down, and its check will bring it back. */
    if (now >= group->patient_until && !(backend->check && backend->config.check_passive))
        return false;
    pause_for(backend, MIN(FAILURE_PAUSE_MS_LEAST + (now - connects->failing_since) / 2,
                           FAILURE_PAUSE_MS_MOST));
    return true;
}

void health_back_off_after_busy(struct backend *backend)
{
    pause_for(backend, BUSY_PAUSE_MS);
}

void health_back_off_after_shortage(struct backend *backend, int error)
{
    uint64_t now = backend->service->loop->now;
    bool lacks_port = error == -EADDRNOTAVAIL || error == -EADDRINUSE || error == -EAGAIN;

    if (now >= backend->quiet_until) {
        backend->quiet_until = now + LOG_QUIET_MS;
        backend_announce(backend, "clients wait, since the gateway cannot connect: %s",
                         lacks_port ? "it has no free source port, or no Source address"
                                    : strerror(-error));
    }
    pause_for(backend, SHORTAGE_PAUSE_MS);
}
