/* What sessions tell about their backend's health. */
#pragma once

#include "core/udp_answers.h"

struct backend;
struct ticket;

/* For a session that goes on. */
void udp_health_note_activity(struct ticket *ticket, const struct session_activity *activity);
/* For a session that is about to end, with its `ending` set. */
void udp_health_on_end(const struct ticket *ticket, const struct session_activity *activity);
/* For a session that has gone on sending for SessionTimeout, and expects no answer. */
void udp_health_on_one_way(const struct ticket *ticket, const struct session_activity *activity);
/* The backend has answered no session for SessionTimeout, though it should have. */
void udp_health_silent(struct backend *backend);
void udp_health_unreachable(struct backend *backend);

/*
 * A failing backend gets one new session a second as a trial, and that session's datagrams are lost
 * if it fails again. A client that sends less often would be the trial every time. So the first of
 * these notes a session that ends on a failing backend, and the second asks for one with a new
 * slot.
 */
void udp_health_note_failed_client(const struct ticket *ticket);
bool udp_health_trial_would_repeat(const struct ticket *ticket);
