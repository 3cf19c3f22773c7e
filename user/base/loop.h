/*
 * One thread's event loop: its descriptors, its timers and its clock. The timers are small enough
 * for one per connection; a libevent event is five times the size.
 */
#pragma once

#include <time.h>

#include "base/heap.h"

#define NEVER UINT64_MAX

struct loop {
    struct event_base *base;
    struct heap timers;
    uint64_t now; /* as of the last loop_read_clock() */
};

struct timer {
    struct heap_node node;
    void (*fire)(struct timer *timer);
};

uint64_t clock_nanoseconds(clockid_t clock);
uint64_t clock_microseconds(clockid_t clock);
/* Milliseconds of CLOCK_MONOTONIC. */
uint64_t clock_now(void);

/* Every event handler begins with this. */
static inline void loop_read_clock(struct loop *loop)
{
    loop->now = clock_now();
}

/* NEVER cancels. */
void timer_set(struct loop *loop, struct timer *timer, uint64_t when);
/* The same, unless it is set to fire sooner. */
void timer_set_sooner(struct loop *loop, struct timer *timer, uint64_t when);

static inline bool timer_is_set(const struct timer *timer)
{
    return timer->node.position != 0;
}

uint64_t timers_next(const struct loop *loop);
/* Fires at most `budget` of those that are due. */
void timers_run(struct loop *loop, unsigned budget);
