/* What sessions tell about their backend's health. */
#pragma once

#include "core/udp_activity.h"

struct backend;
struct ticket;

/* For a session that goes on. */
void verdict_note_activity(struct ticket *ticket, const struct session_activity *activity);
/* For a session that is about to end, with its `ending` set. */
void verdict_on_end(const struct ticket *ticket, const struct session_activity *activity);
/* For a session that has gone on sending for SessionTimeout, and expects no answer. */
void verdict_on_one_way(const struct ticket *ticket, const struct session_activity *activity);
/* The backend has answered no session for SessionTimeout, though it should have. */
void verdict_silent(struct backend *backend);
void verdict_unreachable(struct backend *backend);
