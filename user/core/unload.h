/* Removing what an instance left in the kernel. The caller holds the instance's lock. */
#pragma once

#include "base/instance.h"

struct unload_result {
    bool found;    /* the instance had left something */
    bool guards;   /* guards were in force */
    bool held;     /* slots were held for connections that have ended */
    unsigned open; /* connections that were open, but for guarded ones, which are never cut */
};

/* Returns 0, -EBUSY when connections are open and `force` is not set, or another -errno. */
int kernel_unload(const struct instance *instance, bool force, struct unload_result *result);
/* The same without force, for a daemon that stops: guards and held slots stay, with what they need.
 */
int kernel_leave(const struct instance *instance, struct unload_result *result);
