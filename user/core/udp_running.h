/* The timer and the end of a running session, on either lane. */
#pragma once

#include "core/udp_answers.h"

struct flow;
struct ticket;

/* Returns false, with the ticket's `ending` set, if the session must end. Else sets its timer. */
bool running_review(struct ticket *ticket, const struct session_activity *activity);
/* Ends it with the ticket's `ending`. `flow` is NULL on the relay lane. */
void running_end(struct ticket *ticket, const struct session_activity *activity,
                 const struct flow *flow);
