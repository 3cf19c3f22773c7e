#include "core/udp_answers.h"

#include <sys/param.h>

#include "core/idle.h"

/* Covers a pause of the backend's process, or of one of its threads. */
#define TIME_LIMIT_LEAST_MS 250
#define REVIEW_LEAST_MS 100
#define LOSS_MEMORY_MS 600000

/* Between these two shares of a limit, the wait shrinks from SessionTimeout to the least. */
#define ROOMY 0.5
#define CROWDED 0.8

/* So that slower answers are still seen, one slot in so many may go to an overdue request. */
#define SAMPLE_EVERY 8

/* A rise in missing answers beyond this may be a new kind of slow ones. */
#define LOSS_MARGIN 1.5
#define CREDIT_LEAST 2

static uint64_t half_timeout(const struct ticket *ticket)
{
    return ticket->service->config->session_timeout / 2;
}

static void count_in_budget(const struct ticket *ticket, bool lost)
{
    struct backend *backend = ticket_target(ticket);
    struct loss_budget *budget = &backend->udp.budget;
    uint64_t now = ticket_now(ticket);
    uint32_t most = MAX(backend->sched.running / SAMPLE_EVERY, CREDIT_LEAST);

    budget->window_start = budget->window_start ?: now;
    budget->lost += lost;
    budget->answered += !lost;
    if (!lost)
        budget->credit = MIN(budget->credit + LOSS_MARGIN * budget->lost_per_answer, most);
    if (now < budget->window_start + half_timeout(ticket) || !budget->answered)
        return;
    budget->lost_per_answer = (double)budget->lost / (double)budget->answered;
    budget->window_start = now;
    budget->lost = budget->answered = 0;
}

static bool is_skipped(const struct ticket *ticket, const struct session_activity *activity)
{
    return activity->owed &&
           ticket_target(ticket)->udp.answered_up_to > activity->sent_at + CLOCK_SLACK_MS;
}

void answers_learn(const struct ticket *ticket, const struct session_activity *activity)
{
    struct udp_history *history = &ticket_target(ticket)->udp;
    bool counted = activity->owed || ticket->ending == ENDING_FINISHED;
    bool lost = ticket->ending == ENDING_ANSWER_LOST ||
                (ticket->ending == ENDING_EXPIRED && is_skipped(ticket, activity));

    if (lost || ticket->ending == ENDING_FINISHED)
        count_in_budget(ticket, lost);
    /* One that is older than the daemon does not show what else took as long meanwhile. */
    if (lost && ticket->ending == ENDING_EXPIRED &&
        activity->started >= ticket->service->loop->started)
        history->lost_at = ticket_now(ticket);
    if (!counted || !activity->heard_at || activity->client_spoke_last)
        return;
    history->answered_up_to = MAX(history->answered_up_to, activity->sent_at);
    answer_times_add(&history->times,
                     activity->heard_at - MIN(activity->heard_at, activity->sent_at),
                     ticket_now(ticket));
}

uint64_t answers_time_limit(const struct backend *backend)
{
    uint64_t slowest = 0;

    for (uint64_t slower; (slower = answer_times_expect(&backend->udp.times, slowest));)
        slowest = slower;
    return slowest ? MAX(slowest + slowest / 2, TIME_LIMIT_LEAST_MS) : 0;
}

bool answers_are_overdue(const struct ticket *ticket, const struct session_activity *activity)
{
    return is_skipped(ticket, activity) && activity_silence(activity, ticket_now(ticket)) >=
                                               answers_time_limit(ticket_target(ticket));
}

static double share_of_places(const struct places *places)
{
    return share_of(READ_ONCE(places->count.open), places->max_connection);
}

static double share_of_slots(const struct sched_backend *backend)
{
    return backend ? MAX(share_of(backend->running, backend->terms.limit),
                         share_of(backend->group->running, backend->group->total_limit))
                   : 0;
}

/* From 0 to 1, by the fullest of the limits that the session counts toward. */
static double crowding(const struct ticket *ticket)
{
    const struct service *service = ticket->service;
    double slots =
        MAX(share_of_slots(ticket->sched.director), share_of_slots(ticket->sched.sorter));
    double places =
        MAX(share_of_places(&service->state->places), share_of_places(service->all->places));

    return MIN(MAX(MAX(slots, places) - ROOMY, 0) / (CROWDED - ROOMY), 1);
}

/* Until a request has run its full time in vain, the missing answers may all be slow ones. */
static uint64_t wait_limit_of(const struct ticket *ticket)
{
    const struct backend *backend = ticket_target(ticket);
    uint64_t timeout = ticket->service->config->session_timeout;
    bool loses = backend->udp.lost_at && backend->udp.budget.credit >= 1 &&
                 ticket_now(ticket) < backend->udp.lost_at + LOSS_MEMORY_MS;
    uint64_t least =
        MIN(MAX(answers_time_limit(backend), loses ? 0 : half_timeout(ticket)), timeout);

    return timeout - (uint64_t)((double)(timeout - least) * crowding(ticket));
}

static bool take_as_sample(struct ticket *ticket)
{
    struct backend *backend = ticket_target(ticket);
    uint64_t now = ticket_now(ticket);

    if (now < backend->udp.next_sample)
        return false;
    backend->udp.next_sample = now + ticket->service->config->session_timeout /
                                         MAX(backend->sched.running / SAMPLE_EVERY, 1);
    ticket->sampled = true;
    return true;
}

uint64_t answers_review(struct ticket *ticket, const struct session_activity *activity)
{
    uint64_t now = ticket_now(ticket);
    uint64_t silence = activity_silence(activity, now);
    uint64_t next = now + MAX(silence / 2, REVIEW_LEAST_MS);

    if (!activity->owed || ticket->sampled)
        return NEVER;
    if (!is_skipped(ticket, activity))
        return next;

    uint64_t wait_limit = wait_limit_of(ticket);

    if (silence < wait_limit)
        return MIN(next, now + wait_limit - silence);
    if (wait_limit == ticket->service->config->session_timeout)
        return NEVER;
    if (take_as_sample(ticket))
        return NEVER;
    ticket_target(ticket)->udp.budget.credit -= silence < half_timeout(ticket);
    return 0;
}
