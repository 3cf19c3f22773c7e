/*
 * A failing backend gets one new session a second as a trial, and that session's datagrams are lost
 * if it fails again. A client that sends less often would be the trial every time.
 */
#pragma once

struct ticket;

/* For a session that is ending on a backend that is failing. */
void trials_note_failure(const struct ticket *ticket);
/* Whether a session that has just got its slot is a trial of a backend that has failed its client.
 */
bool trials_would_repeat(const struct ticket *ticket);
