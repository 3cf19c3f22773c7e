/* Guarded connections, as operators list and end them. */
#pragma once

#include "core/connections.h"

/* Set in the cursor of a page that has gone on from the tickets to the guards. */
#define GUARD_CURSOR (1U << 31)

void guards_list(struct guards *guards, const struct connection_query *query,
                 struct connection_page *page);
