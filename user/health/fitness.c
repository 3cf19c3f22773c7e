#include "health/fitness.h"

#include <sys/param.h>

#include "core/backend.h"
#include "core/capacity.h"
#include "core/connections.h"
#include "core/flow_watch.h"
#include "core/service.h"
#include "core/sweep.h"
#include "core/ticket.h"

bool fitness_is_down(const struct backend *backend)
{
    return backend->fitness.down || backend->advice.down;
}

bool fitness_awaits_check(const struct backend *backend)
{
    return backend->check && !backend->fitness.checked && !backend->fitness.down;
}

bool fitness_is_paused(const struct backend *backend)
{
    return fitness_awaits_check(backend) ||
           backend->service->conductor->loop.now < backend->fitness.connects.paused_until;
}

static void forgive(struct backend *backend)
{
    struct connect_history *connects = &backend->fitness.connects;

    *connects = (struct connect_history){.succeeded_at = connects->succeeded_at};
    sched_succeed(&backend->sched);
}

void fitness_changed(struct backend *backend)
{
    if (!fitness_is_down(backend))
        forgive(backend);
    else if (backend->config.on_down == ON_DOWN_RESET)
        sweep_request(backend->service->conductor, SWEEP_HEALTH);
    capacity_publish(backend);
}

static void note_fault(struct backend *backend, const char *fault)
{
    snprintf(backend->fitness.detail, sizeof(backend->fitness.detail), "%s", fault ? fault : "");
}

static void set_down(struct backend *backend, bool down)
{
    struct fitness *fitness = &backend->fitness;

    if (fitness->down == down)
        return;
    fitness->down = down;
    fitness->hung = fitness->unreachable = false;
    fitness->streak = fitness->handshake_streak = fitness->failed_connects = 0;
    backend->failure_logged = false;
    backend_announce(backend, "%s%s", down ? "down: " : "up", fitness->detail);
    fitness_changed(backend);
}

static void set_unreachable(struct backend *backend, const char *fault)
{
    note_fault(backend, fault);
    set_down(backend, true);
    backend->fitness.unreachable = true;
}

/* Adds a result to a streak. True if the backend's state must now change. */
static bool completes(const struct backend *backend, uint32_t *streak, bool failed)
{
    const struct fitness *fitness = &backend->fitness;

    *streak = failed == fitness->down ? 0 : *streak + 1;
    return *streak >= (fitness->down ? backend->config.check_rise : backend->config.check_fall) ||
           (fitness_awaits_check(backend) && failed && !fitness->too_full);
}

void fitness_checked(struct backend *backend, const char *fault, bool connected)
{
    struct fitness *fitness = &backend->fitness;
    bool failed = fault != NULL;
    bool first = !fitness->checked;

    note_fault(backend, fault);
    fitness->hung &= !failed;
    fitness->checks_failed += failed;
    fitness->too_full = false;
    if (connected && failed)
        fitness->unreachable = false;
    else if (connected)
        fitness->handshake_streak = 0;

    bool changes = completes(backend, &fitness->streak, failed);

    fitness->checked = true;
    if (changes && failed && !connected)
        set_unreachable(backend, fault);
    else if (changes)
        set_down(backend, failed);
    else if (first)
        capacity_publish(backend);
}

void fitness_handshake_checked(struct backend *backend, const char *fault)
{
    struct fitness *fitness = &backend->fitness;

    fitness->checks_failed += fault != NULL;
    if (fitness->down && !fitness->unreachable)
        return;
    if (fault || !fitness->streak || fitness->down)
        note_fault(backend, fault);

    bool changes = completes(backend, &fitness->handshake_streak, fault != NULL);

    if (changes && fault) {
        set_unreachable(backend, fault);
    } else if (changes) {
        fitness->checked = false;
        set_down(backend, false);
    }
    fitness->too_full |= !fault && fitness_awaits_check(backend);
}

/* Clients fail in bursts, and one moment's trouble must count once, however many met it. */
static void count_failed_connect(struct backend *backend, const char *cause)
{
    struct fitness *fitness = &backend->fitness;
    const struct backend_config *config = &backend->config;
    uint64_t now = backend->service->conductor->loop.now;

    if (!backend->check || !config->check_passive || fitness->down ||
        (fitness->failed_connects &&
         now < fitness->connects.counted_at + MIN(config->check_interval, SCHED_BACKOFF_MS)))
        return;
    fitness->connects.counted_at = now;
    if (++fitness->failed_connects >= config->check_fall)
        set_unreachable(backend, cause);
}

void fitness_connect_failed(struct backend *backend, const char *cause)
{
    struct conductor *conductor = backend->service->conductor;
    const struct backend_config *config = &backend->config;

    backend->failures++;
    if (!backend->failure_logged && conductor->loop.now >= backend->quiet_until) {
        backend->failure_logged = true;
        backend->quiet_until = conductor->loop.now + LOG_QUIET_MS;
        announce(&conductor->event_queue, "health", backend_name(backend).text, "failing: %s %s",
                 config->socket_path ? config->socket_path : endpoint_text(&config->endpoint).text,
                 cause);
    }
    capacity_note_end(backend, 0, false);
    count_failed_connect(backend, cause);
}

void fitness_connect_succeeded(struct backend *backend)
{
    struct fitness *fitness = &backend->fitness;

    fitness->failed_connects = 0;
    fitness->connects.busy_since = 0;
    fitness->connects.succeeded_at = backend->service->conductor->loop.now;
    if (!backend->sched.failing)
        return;
    if (backend->failure_logged)
        backend_announce(backend, "takes connections again");
    backend->failure_logged = false;
    forgive(backend);
    capacity_publish(backend);
}

void fitness_look_for_hang(struct backend *backend)
{
    struct conductor *conductor = backend->service->conductor;
    const struct sweep *sweep = &conductor->sweep;
    struct evidence *evidence = &backend->evidence;
    uint32_t walks_done = sweep->walks - (sweep->tasks != 0);

    if ((backend->fitness.down && !backend->fitness.hung) || evidence->walk > walks_done)
        return;
    /* Pooled connections may never free a slot for the check that would bring it up. */
    if (evidence->walk && backend->fitness.hung &&
        (evidence->has_spoken || !evidence->unanswered)) {
        note_fault(backend, NULL);
        set_down(backend, false);
    } else if (evidence->walk && !evidence->has_spoken && evidence->unanswered &&
               evidence->unanswered * 2 >= evidence->connections) {
        note_fault(backend, "it is full, and has answered nothing for CheckStall");
        set_down(backend, true);
        backend->fitness.hung = true;
    }
    *evidence = (struct evidence){.walk = sweep->walks + 1};
    sweep_request(conductor, SWEEP_HEALTH);
}

static bool is_established(const struct ticket *ticket)
{
    return ticket->phase == PHASE_FORWARDED || ticket->phase == PHASE_RELAYING;
}

static void testify(const struct ticket *ticket, struct backend *backend)
{
    const struct conductor *conductor = backend->service->conductor;
    struct evidence *evidence = &backend->evidence;
    struct relay_traffic traffic = ticket_traffic(
        ticket, ticket_on_kernel_lane(ticket) ? &conductor->programs.command->flow : NULL);
    bool owed = traffic.client_spoke_last;
    bool long_ago = conductor->loop.now - MIN(conductor->loop.now, traffic.active) >=
                    backend->config.check_stall;

    evidence->connections++;
    evidence->unanswered += owed && long_ago;
    evidence->has_spoken |= !owed && !long_ago;
}

void fitness_visit(struct ticket *ticket)
{
    if (!is_established(ticket) && !ticket_on_kernel_lane(ticket))
        return;

    struct backend *backend = ticket_target(ticket);
    bool resets = fitness_is_down(backend) && backend->config.on_down == ON_DOWN_RESET;
    bool testifies = backend->evidence.walk == ticket->service->conductor->sweep.walks;

    if ((resets || testifies) && ticket_on_kernel_lane(ticket))
        flow_watch_review(ticket);
    if (resets && is_established(ticket))
        connections_cut(ticket, ENDING_BACKEND_DOWN);
    else if (testifies && is_established(ticket))
        testify(ticket, backend);
}
