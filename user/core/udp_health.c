#include "core/udp_health.h"

#include <sys/param.h>

#include "core/udp_session.h"

#define FAILED_CLIENT_MS 60000

static void blame(struct backend *backend, const char *cause)
{
    sched_blame(&backend->sched, backend->service->loop->now);
    health_connect_failed(backend, cause);
}

void udp_health_silent(struct backend *backend)
{
    blame(backend, "did not answer within SessionTimeout");
}

void udp_health_unreachable(struct backend *backend)
{
    blame(backend, "refused a datagram, or is unreachable");
}

static void note_heard(const struct ticket *ticket, uint64_t heard_at)
{
    struct udp_history *history = &ticket_target(ticket)->udp;

    history->heard_at = MAX(history->heard_at, heard_at);
    ticket->service->udp_heard_at = MAX(ticket->service->udp_heard_at, heard_at);
}

void udp_health_note_activity(struct ticket *ticket, const struct session_activity *activity)
{
    note_heard(ticket, activity->heard_at);
    if (activity->heard_at && !ticket->answer_noted)
        health_note_answer(ticket_target(ticket));
    ticket->answer_noted = activity->heard_at;
}

void udp_health_on_end(const struct ticket *ticket, const struct session_activity *activity)
{
    struct backend *backend = ticket_target(ticket);
    bool expired = ticket->ending == ENDING_EXPIRED;

    note_heard(ticket, activity->heard_at);
    if (ticket->ending == ENDING_BACKEND_RESET)
        udp_health_unreachable(backend);
    /* A backend that answers others has only ignored this one. */
    else if (expired && activity->owed && !activity->heard_at &&
             MAX(backend->path.answered_at, backend->udp.heard_at) < ticket->sched.arrived)
        udp_health_silent(backend);
    else if (ticket->ending == ENDING_FINISHED ||
             (expired && !activity->owed && activity->started >= backend->sched.backoff_until))
        health_note_answer(backend);
}

/* Where no backend ever answers, a trial that draws no ICMP error is the only good sign. */
void udp_health_on_one_way(const struct ticket *ticket, const struct session_activity *activity)
{
    struct backend *backend = ticket_target(ticket);

    if (backend->sched.failing && !ticket->service->udp_heard_at &&
        activity->started + SCHED_BACKOFF_MS >= backend->sched.backoff_until)
        health_note_answer(backend);
}

static uint64_t key_of(const struct ticket *ticket)
{
    return hash_bytes(&ticket->client, sizeof(ticket->client)) ^
           ticket_target(ticket)->sched.identity;
}

static struct failed_client *entry_for(const struct ticket *ticket, uint64_t key)
{
    return &ticket->service->all->sessions->failed[key % FAILED_CLIENTS_MAX];
}

void udp_health_note_failed_client(const struct ticket *ticket)
{
    uint64_t key = key_of(ticket);

    *entry_for(ticket, key) = (struct failed_client){key, ticket_now(ticket) + FAILED_CLIENT_MS};
}

bool udp_health_trial_would_repeat(const struct ticket *ticket)
{
    const struct sched_backend *director = ticket->sched.director;

    /* It is backed off after a trial only if there is a healthy one. */
    if (!director->failing || !director->backoff_until || ticket->sched.failures ||
        director != &ticket_target(ticket)->sched)
        return false;

    uint64_t key = key_of(ticket);
    const struct failed_client *entry = entry_for(ticket, key);

    return entry->key == key && ticket_now(ticket) < entry->until;
}
