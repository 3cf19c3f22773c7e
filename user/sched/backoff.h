/* Keeps the daemon from a way of waiting that did not pay, for longer each time. */
#pragma once

#include <stdint.h>
#include <sys/param.h>

#define BACKOFF_MS_LEAST 1000
#define BACKOFF_MS_MOST 64000

struct backoff {
    uint64_t until;
    uint32_t length;
};

static inline void backoff_extend(struct backoff *bar, uint64_t now)
{
    bar->length = MIN(MAX(bar->length * 2, BACKOFF_MS_LEAST), BACKOFF_MS_MOST);
    bar->until = now + bar->length;
}
