/* Keeps the daemon from a way of waiting that did not pay, for longer each time. */
#pragma once

#include <stdint.h>
#include <sys/param.h>

#define BAR_MS_LEAST 1000
#define BAR_MS_MOST 64000

struct bar {
    uint64_t until;
    uint32_t length;
};

static inline void bar_raise(struct bar *bar, uint64_t now)
{
    bar->length = MIN(MAX(bar->length * 2, BAR_MS_LEAST), BAR_MS_MOST);
    bar->until = now + bar->length;
}
