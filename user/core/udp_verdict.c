#include "core/udp_verdict.h"

#include <sys/param.h>

#include "core/ticket.h"
#include "health/fitness.h"

static void blame(struct backend *backend, const char *cause)
{
    sched_blame(&backend->sched, backend->service->conductor->loop.now);
    fitness_connect_failed(backend, cause);
}

static void credit(struct backend *backend)
{
    backend->path.answered_at = backend->service->conductor->loop.now;
    fitness_connect_succeeded(backend);
}

void verdict_silent(struct backend *backend)
{
    blame(backend, "did not answer within SessionTimeout");
}

void verdict_unreachable(struct backend *backend)
{
    blame(backend, "refused a datagram, or is unreachable");
}

static void note_heard(const struct ticket *ticket, uint64_t heard_at)
{
    struct udp_history *history = &ticket_target(ticket)->udp;

    history->heard_at = MAX(history->heard_at, heard_at);
    ticket->service->udp_heard_at = MAX(ticket->service->udp_heard_at, heard_at);
}

void verdict_note_activity(struct ticket *ticket, const struct session_activity *activity)
{
    note_heard(ticket, activity->heard_at);
    if (activity->heard_at && !ticket->answer_noted)
        credit(ticket_target(ticket));
    ticket->answer_noted = activity->heard_at;
}

void verdict_on_end(const struct ticket *ticket, const struct session_activity *activity)
{
    struct backend *backend = ticket_target(ticket);
    bool expired = ticket->ending == ENDING_EXPIRED;

    note_heard(ticket, activity->heard_at);
    if (ticket->ending == ENDING_BACKEND_RESET)
        verdict_unreachable(backend);
    /* A backend that answers others has only ignored this one. */
    else if (expired && activity->owed && !activity->heard_at &&
             MAX(backend->path.answered_at, backend->udp.heard_at) < ticket->sched.arrived)
        verdict_silent(backend);
    else if (ticket->ending == ENDING_FINISHED ||
             (expired && !activity->owed && activity->started >= backend->sched.backoff_until))
        credit(backend);
}

/* Where no backend ever answers, a trial that draws no ICMP error is the only good sign. */
void verdict_on_one_way(const struct ticket *ticket, const struct session_activity *activity)
{
    struct backend *backend = ticket_target(ticket);

    if (backend->sched.failing && !ticket->service->udp_heard_at &&
        activity->started + SCHED_BACKOFF_MS >= backend->sched.backoff_until)
        credit(backend);
}
