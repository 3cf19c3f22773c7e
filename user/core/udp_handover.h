/* A session's part in a takeover. */
#pragma once

#include "base/handover.h"
#include "core/model.h"

void session_pack(const struct session *session, struct handover *stream);
void session_unpack(struct ticket *ticket, struct handover *stream);
