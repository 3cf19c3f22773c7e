/* How much work a backend gets now, from its settings, its health, its agent and its tuner. */
#pragma once

#include "core/backend.h"

/* Call after any of those has changed. */
void capacity_publish(struct backend *backend);
/* The limit before SlowStart and a fleet's share. */
uint32_t capacity_own_limit(const struct backend *backend);
/* Takes the backend out of the scheduler for good. */
void capacity_retire(struct backend *backend);

void capacity_note_end(struct backend *director, uint64_t duration, bool succeeded);
