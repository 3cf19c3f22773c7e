/* MaxPerClient for relayed connections, and Allow and Deny where there is no gate. */
#pragma once

#include "core/model.h"

/* Counts an accepted connection, or says why it may not stay. */
enum refusal client_limit_take(struct ticket *ticket);
void client_limit_release(struct ticket *ticket);
/* Nothing is counted while there is no limit, so a new limit starts by counting what is open. */
void client_limit_count_open(struct service *service);
