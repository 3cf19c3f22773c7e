/*
 * Tells a lost answer from a slow one. A request is *skipped* once its backend has answered a later
 * one, so a backend that stalls skips nothing. It is *overdue* when it has also waited longer than
 * any of that backend's answers has lately taken.
 */
#pragma once

#include <stdint.h>

#include "core/udp_activity.h"

struct backend;
struct ticket;

/* Learns from a session that is about to end, with its `ending` set. */
void answers_learn(const struct ticket *ticket, const struct session_activity *activity);
/* The time within which the backend answers if it ever does, or 0 if it has answered nothing. */
uint64_t answers_time_limit(const struct backend *backend);
bool answers_are_overdue(const struct ticket *ticket, const struct session_activity *activity);
/* When to look at the session again: 0 if it should end now, or NEVER. */
uint64_t answers_review(struct ticket *ticket, const struct session_activity *activity);
