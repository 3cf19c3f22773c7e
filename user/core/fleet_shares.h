/* Where the fleet meets the scheduler. These run on its thread, while the fleet's own waits. */
#pragma once

#include "core/service.h"

struct member;

/* Puts each limit's cap in force, and observes its usage. */
void exchange_shares(struct services *services, struct member *member);
