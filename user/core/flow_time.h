/* Between the daemon's milliseconds and the times that flows keep. */
#pragma once

#include <stdint.h>

#include <penstock/state.h>

static inline uint32_t flow_ticks(uint64_t time)
{
    return (uint32_t)(time * 1000000 >> HEARD_SHIFT);
}

static inline uint64_t flow_time_since(uint32_t ticks, uint64_t now)
{
    int32_t since = (int32_t)(flow_ticks(now) - ticks);

    return since > 0 ? ((uint64_t)since << HEARD_SHIFT) / 1000000 : 0;
}

static inline uint64_t flow_time_of(uint32_t ticks, uint64_t now)
{
    uint64_t since = flow_time_since(ticks, now);

    return since < now ? now - since : 0;
}
