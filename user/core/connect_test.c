#include "core/connect_test.h"

#include <unistd.h>

#include "core/backend.h"
#include "core/ticket.h"
#include "net/half_open.h"

/* Three SYNs go unanswered before the verdict, and no other connection's is answered meanwhile. */
#define SILENCES_BEFORE_WITNESS 2
#define WITNESS_PAUSE_MS 2000
#define RELAY_FOR_MS 300000

void witness_dismiss(struct opening *opening)
{
    if (opening->has_witness)
        close(opening->witness);
    opening->has_witness = false;
}

bool witness_blames_the_lane(struct ticket *ticket)
{
    struct backend *backend = ticket_target(ticket);
    struct opening *opening = ticket->opening;
    struct path *path = &backend->path;
    uint64_t now = ticket->service->conductor->loop.now;
    bool lane_is_silent = path->answered_at < opening->since;

    if (opening->has_witness && lane_is_silent && half_open_was_answered(opening->witness)) {
        path->blocked_until = now + RELAY_FOR_MS;
        backend_announce(backend, "answers the host but not the kernel lane, so it goes by relay");
    }
    witness_dismiss(opening);
    if (now < path->blocked_until)
        return true;
    if (opening->resends >= SILENCES_BEFORE_WITNESS && lane_is_silent && now >= path->witness_due) {
        path->witness_due = now + WITNESS_PAUSE_MS;
        opening->witness = half_open_start(&ticket->pool->key.local, &backend->config.endpoint);
        opening->has_witness = opening->witness >= 0;
    }
    return false;
}
