#include "base/loop.h"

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

void timer_set(struct loop *loop, struct timer *timer, uint64_t when)
{
    if (when == NEVER)
        heap_remove(&loop->timers, &timer->node);
    else
        heap_put(&loop->timers, &timer->node, when);
}

void timer_set_sooner(struct loop *loop, struct timer *timer, uint64_t when)
{
    if (!timer_is_set(timer) || when < timer->node.key)
        timer_set(loop, timer, when);
}

uint64_t timers_next(const struct loop *loop)
{
    return loop->timers.count ? heap_first(&loop->timers)->key : NEVER;
}

void timers_run(struct loop *loop, unsigned budget)
{
    for (; budget && timers_next(loop) <= loop->now; budget--) {
        struct timer *timer = CONTAINER_OF(heap_first(&loop->timers), struct timer, node);

        heap_remove(&loop->timers, &timer->node);
        timer->fire(timer);
    }
}
