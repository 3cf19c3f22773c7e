#include "core/udp_running.h"

#include <sys/param.h>

#include "core/hold.h"
#include "core/idle.h"
#include "core/slab.h"
#include "core/udp_health.h"
#include "core/udp_leaving.h"
#include "datapath/datapath.h"

/* Under a third of the ports that Linux gives to sockets by default. */
#define MANY_SOCKETS 8192
#define BRIEF_LINGER_MS 5000

static bool must_end(struct ticket *ticket, enum ending ending)
{
    ticket->ending = ending;
    return false;
}

bool running_review(struct ticket *ticket, const struct session_activity *activity)
{
    uint64_t now = ticket_now(ticket);
    uint64_t silence = activity_silence(activity, now);
    uint64_t timeout = (uint64_t)ticket->service->config->session_timeout + CLOCK_SLACK_MS;

    udp_health_note_activity(ticket, activity);
    if (silence >= timeout)
        return must_end(ticket, ENDING_EXPIRED);

    uint64_t for_backend = leaving_review(ticket, activity);

    if (!for_backend)
        return must_end(ticket, ENDING_BACKEND_LEFT);

    uint64_t for_answers = answers_review(ticket, activity);

    if (!for_answers)
        return must_end(ticket, ENDING_ANSWER_LOST);
    idle_judge(ticket, silence, MIN(now + timeout - silence, MIN(for_backend, for_answers)));
    return true;
}

/* Whether lingering has used up half of the tickets, the ports or the sockets. */
static bool is_short_of_ports(const struct ticket *ticket)
{
    const struct slab *tickets = &ticket->service->tickets->slabs[POOL_UDP];

    if (tickets->count >= tickets->size.most / 2)
        return true;
    if (ticket->pool)
        return port_pool_taken(ticket->pool) >= ticket->service->datapath->ports.usable_count / 2;
    return ticket->service->tickets->sockets >=
           MIN(ticket->service->loop->descriptors / 4, MANY_SOCKETS);
}

/* Until when the backend may be working on a request of a session that is cut short. */
static uint64_t hold_until(const struct ticket *ticket, const struct session_activity *activity)
{
    if (!activity->owed)
        return 0;
    if (ticket->ending == ENDING_BACKEND_LEFT)
        return activity->sent_at + leaving_hold_time(ticket);
    if (ticket->ending != ENDING_KILLED && ticket->ending != ENDING_IDLE &&
        ticket->ending != ENDING_STOPPED)
        return 0;
    return activity->sent_at +
           MIN(answers_time_limit(ticket_target(ticket)), ticket->service->config->session_timeout);
}

void running_end(struct ticket *ticket, const struct session_activity *activity,
                 const struct flow *flow)
{
    udp_health_on_end(ticket, activity);
    if (ticket_target(ticket)->sched.failing)
        udp_health_note_failed_client(ticket);
    answers_learn(ticket, activity);
    if (ticket->ending == ENDING_FINISHED)
        ticket->linger_ms = 0;
    else if (is_short_of_ports(ticket) && answers_are_overdue(ticket, activity))
        ticket->linger_ms = BRIEF_LINGER_MS;

    uint64_t until = hold_until(ticket, activity);

    ticket_disconnect(ticket, flow);
    if (until > ticket_now(ticket))
        hold_session(ticket, activity->sent_at, until);
    else
        ticket_finish(ticket);
}
