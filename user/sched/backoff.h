/* Exponential back-off from a wait mode, or a CPU, that did not pay. */
#pragma once

#include <stdint.h>
#include <sys/param.h>

#define BACKOFF_MS_LEAST 1000
#define BACKOFF_MS_MOST 64000

struct backoff {
    uint64_t until;
    uint32_t length;
};

static inline void backoff_extend(struct backoff *backoff, uint64_t now)
{
    backoff->length = MIN(MAX(backoff->length * 2, BACKOFF_MS_LEAST), BACKOFF_MS_MOST);
    backoff->until = now + backoff->length;
}
