/* Timers small enough for one per connection: a libevent event is five times the size. */
#pragma once

#include <time.h>

#include "base/heap.h"

#define NEVER UINT64_MAX

struct timer {
    struct heap_node node;
    void (*fire)(struct timer *timer);
};

uint64_t clock_nanoseconds(clockid_t clock);
uint64_t clock_microseconds(clockid_t clock);
/* Milliseconds of CLOCK_MONOTONIC. */
uint64_t clock_now(void);

/* NEVER cancels. */
void timer_set(struct heap *timers, struct timer *timer, uint64_t when);
bool timer_is_set(const struct timer *timer);
uint64_t timers_next(const struct heap *timers);
/* Fires at most `budget` of those that are due. */
void timers_run(struct heap *timers, uint64_t now, unsigned budget);
