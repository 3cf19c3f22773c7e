#include "core/idle.h"

#include <sys/param.h>

#include "core/dispatch.h"

#define POLL_MS_LEAST 20
#define POLL_MS_MOST 5000

/* Cutting a connection that awaits an answer would free nothing at the backend. */
static uint64_t timeout_of(const struct service *service, bool awaits_answer)
{
    const struct service_config *config = service->config;
    const struct sched_group *directors = &service->sched.directors;
    double slots = share_of(directors->running, MIN(directors->slots, directors->total_limit));
    double places = share_of(READ_ONCE(service->state->places.count.open), config->max_connection);
    uint32_t range = awaits_answer ? 0 : config->idle_timeout.most - config->idle_timeout.least;

    return config->idle_timeout.most - (uint64_t)(range * MAX(slots, places)) + CLOCK_SLACK_MS;
}

static void judge(struct ticket *ticket, uint64_t idle, bool awaits_answer, uint64_t latest)
{
    const struct service *service = ticket->service;
    uint64_t least = service->config->idle_timeout.least;
    uint64_t timeout = timeout_of(service, awaits_answer);

    if (!service->config->idle_timeout.most) {
        ticket_set_timer(ticket, latest);
    } else if (idle >= timeout) {
        ticket_cut(ticket, ENDING_IDLE);
    } else {
        uint64_t poll = MIN(MAX(least / 4, POLL_MS_LEAST), POLL_MS_MOST);
        uint64_t delay = idle < least ? least - idle : MIN(poll, timeout - idle);

        ticket_set_timer(ticket, MIN(latest, service->loop->now + delay));
    }
}

void idle_judge(struct ticket *ticket, uint64_t idle, uint64_t latest)
{
    judge(ticket, idle, false, latest);
}

void idle_judge_traffic(struct ticket *ticket, struct relay_traffic traffic, uint64_t latest)
{
    uint64_t now = ticket_now(ticket);

    judge(ticket, now - MIN(now, traffic.active), traffic.client_spoke_last, latest);
}

void idle_retime(struct ticket *ticket)
{
    const struct span *timeout = &ticket->service->config->idle_timeout;

    if (timeout->most)
        ticket_set_timer_sooner(ticket, ticket->sched.arrived + timeout->least);
}
