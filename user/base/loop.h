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
    uint64_t started;
    uint64_t now;         /* as of the last loop_read_clock() */
    uint64_t events;      /* reports, accepts and datagrams so far */
    unsigned descriptors; /* that listeners, relays and checks may have */
    unsigned descriptors_used;
};

struct timer {
    struct heap_node node;
    void (*fire)(struct timer *timer);
};

/*
 * Long work is done in steps, and the loop gets a turn between them. A resumable function works
 * until its budget is spent, and returns whether it has finished; if not, it is called again. Costs
 * are estimates, so that a small job is never interrupted, however slow the machine.
 */
struct budget {
    int64_t microseconds;
};

#define UNLIMITED_BUDGET (&(struct budget){INT64_MAX})

uint64_t clock_nanoseconds(clockid_t clock);
uint64_t clock_microseconds(clockid_t clock);
/* Milliseconds of CLOCK_MONOTONIC. */
uint64_t clock_now(void);

/* Every event handler begins with this. */
static inline void loop_read_clock(struct loop *loop)
{
    loop->now = clock_now();
}

static inline bool loop_has_descriptors(const struct loop *loop, unsigned count)
{
    return loop->descriptors_used + count <= loop->descriptors;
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
