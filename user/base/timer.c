#include "base/timer.h"

#include "base/memory.h"

uint64_t clock_nanoseconds(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

uint64_t clock_microseconds(clockid_t clock)
{
    return clock_nanoseconds(clock) / 1000;
}

uint64_t clock_now(void)
{
    return clock_microseconds(CLOCK_MONOTONIC) / 1000;
}

void timer_set(struct heap *timers, struct timer *timer, uint64_t when)
{
    if (when == NEVER)
        heap_remove(timers, &timer->node);
    else
        heap_put(timers, &timer->node, when);
}

bool timer_is_set(const struct timer *timer)
{
    return timer->node.position != 0;
}

uint64_t timers_next(const struct heap *timers)
{
    return timers->count ? heap_first(timers)->key : NEVER;
}

void timers_run(struct heap *timers, uint64_t now, unsigned budget)
{
    for (; budget && timers_next(timers) <= now; budget--) {
        struct timer *timer = CONTAINER_OF(heap_first(timers), struct timer, node);

        heap_remove(timers, &timer->node);
        timer->fire(timer);
    }
}
