/* IdleTimeout. It shrinks as the service fills, so a ticket past the least of it is polled. */
#pragma once

#include "core/ticket.h"

/* The forwarder's clock moves in jiffies, and a timeout must never be early. */
#define CLOCK_SLACK_MS 12

/* How full a limit is, from 0 to 1. */
static inline double share_of(uint64_t used, uint64_t limit)
{
    return used >= limit ? 1 : (double)used / (double)limit;
}

/* Ends the connection if it has been idle too long. Else sets its timer, to `latest` at most. */
void idle_judge(struct ticket *ticket, uint64_t idle, uint64_t latest);
/* The same, but the timeout does not shrink while the client awaits an answer. */
void idle_judge_traffic(struct ticket *ticket, struct relay_traffic traffic, uint64_t latest);
/* Makes an established ticket's timer fire in time for IdleTimeout. */
void idle_retime(struct ticket *ticket);
