/* Removing what an instance left in the kernel. The caller holds the instance's lock. */
#pragma once

#include "base/instance.h"

struct unload_result {
    bool found;    /* the instance had left something */
    bool guards;   /* guards were in force */
    bool held;     /* slots were held for connections that have ended */
    unsigned open; /* connections that were open, but for guarded ones, which are never cut */
};

enum unload_mode {
    UNLOAD_IF_IDLE, /* -EBUSY when connections are open */
    UNLOAD_AT_STOP, /* the same, but guards and held slots stay, with what they need */
    UNLOAD_FORCE,
};

int kernel_unload(const struct instance *instance, enum unload_mode mode,
                  struct unload_result *result);
