#include "core/udp_trials.h"

#include "base/hash.h"
#include "core/ticket.h"

#define MEMORY_MS 60000

static uint64_t key_of(const struct ticket *ticket)
{
    return hash_bytes(&ticket->client, sizeof(ticket->client)) ^
           ticket_target(ticket)->sched.identity;
}

static struct failed_client *entry_for(const struct ticket *ticket, uint64_t key)
{
    return &ticket->service->conductor->sessions.failed[key % FAILED_CLIENTS_MAX];
}

void trials_note_failure(const struct ticket *ticket)
{
    uint64_t key = key_of(ticket);

    *entry_for(ticket, key) =
        (struct failed_client){key, ticket->service->conductor->loop.now + MEMORY_MS};
}

bool trials_would_repeat(const struct ticket *ticket)
{
    const struct sched_backend *director = ticket->sched.director;

    /* It rests after a trial only if there is a healthy one. */
    if (!director->failing || !director->backoff_until || ticket->sched.failures ||
        director != &ticket_target(ticket)->sched)
        return false;

    uint64_t key = key_of(ticket);
    const struct failed_client *entry = entry_for(ticket, key);

    return entry->key == key && ticket->service->conductor->loop.now < entry->until;
}
