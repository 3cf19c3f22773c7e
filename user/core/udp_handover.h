/* A session's part in a takeover. */
#pragma once

#include "base/handover.h"
#include "core/ticket.h"

void session_save(const struct session *session, struct handover *stream);
void session_restore(struct ticket *ticket, struct handover *stream);
