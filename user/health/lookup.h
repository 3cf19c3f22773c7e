/* Following a host name, through the system's resolver on the C library's threads. */
#pragma once

#include "base/loop.h"
#include "config/config.h"

#define HOST_ADDRESSES_MAX 256

/* Sorted, so that a server that rotates its records changes nothing. */
struct host_answer {
    struct address *addresses;
    uint32_t count;
};

/* The owner frees the addresses. `fault` says why there are none. Returns the time to the next. */
typedef uint32_t lookup_handler(void *owner, struct host_answer answer, const char *fault);

/* It asks at once. `config` must outlast it. */
struct lookup *lookup_new(struct loop *loop, const struct backend_config *config,
                          lookup_handler *on_answer, void *owner);
/* For an interval that has been shortened. */
void lookup_due_within(struct lookup *lookup, uint32_t interval);
/* NULL does nothing. */
void lookup_free(struct lookup *lookup);
