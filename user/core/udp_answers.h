/*
 * Tells a lost answer from a slow one. A request is *skipped* once its backend has answered a later
 * one, so a backend that stalls skips nothing. It is *overdue* when it has also waited longer than
 * any of that backend's answers has lately taken.
 */
#pragma once

#include <stdint.h>

#include "sched/answer_time.h"

/* What has passed in a running session, on either lane. */
struct session_activity {
    uint64_t started;  /* when it got its slot */
    uint64_t sent_at;  /* the client's last datagram */
    uint64_t heard_at; /* the backend's last datagram; 0: none */
    bool client_spoke_last;
    bool owed; /* it has `Replies`, and some have not come */
};

static inline uint64_t activity_silence(const struct session_activity *activity, uint64_t now)
{
    uint64_t last = activity->sent_at > activity->heard_at ? activity->sent_at : activity->heard_at;

    return now > last ? now - last : 0;
}

/* Keeps the requests that are given up early in proportion to those that the backend has lost. */
struct loss_budget {
    uint64_t window_start;
    uint64_t answered; /* these two in the current window */
    uint64_t lost;
    double lost_per_answer; /* in the last window */
    double credit;
};

/* What a backend's sessions have shown. A successor takes it over as it is. */
struct udp_history {
    uint64_t heard_at;       /* its latest datagram that the daemon knows of; 0: none */
    uint64_t answered_up_to; /* when the latest request that it has answered was sent */
    uint64_t lost_at;        /* when it last skipped a request for a whole SessionTimeout */
    uint64_t next_sample;    /* when an overdue request may next be left to run its full time */
    struct answer_times times;
    struct loss_budget budget;
};

struct backend;
struct ticket;

/* Learns from a session that is about to end, with its `ending` set. */
void answers_learn(const struct ticket *ticket, const struct session_activity *activity);
/* The time within which the backend answers if it ever does, or 0 if it has answered nothing. */
uint64_t answers_time_limit(const struct backend *backend);
bool answers_are_overdue(const struct ticket *ticket, const struct session_activity *activity);
/* When to look at the session again: 0 if it should end now, or NEVER. */
uint64_t answers_review(struct ticket *ticket, const struct session_activity *activity);
