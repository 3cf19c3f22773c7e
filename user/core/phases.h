#pragma once

#include "base/loop.h"

/* A ticket's one timer means what its phase says. */
void phases_on_timer(struct timer *timer);
