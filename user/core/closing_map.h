/* The pinned copies of slots that outlast their connections. */
#pragma once

#include "core/model.h"

/* Writes the ticket's present step. Without eBPF, or past CLOSING_SLOTS_MAX, it does nothing. */
void closing_map_save(struct ticket *ticket);
void closing_map_remove(const struct ticket *ticket);
