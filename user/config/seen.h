/* An index of what the input has said so far, so that finding a repeat takes constant time. */
#pragma once

#include <stddef.h>

#include "config/config.h"
#include "config/report.h"

enum seen_kind {
    SEEN_NAME,
    SEEN_LISTEN_ADDRESS,
    SEEN_LISTEN_PORT, /* some address of this family listens on the port */
    SEEN_BACKEND_ADDRESS,
    SEEN_SOURCE,
    SEEN_ALLOW,
    SEEN_DENY,
};

struct seen_key {
    enum seen_kind kind;
    const void *within; /* the block in which the thing is unique; NULL for everywhere */
    const void *bytes;
    size_t size; /* at most CONFIG_NAME_MAX */
};

struct occurrence {
    struct origin origin;
    const void *owner;
};

struct seen {
    struct seen_entry *entries;
};

const struct occurrence *seen_find(const struct seen *seen, struct seen_key key);
/* Returns the first occurrence, or NULL after recording this one as the first. */
const struct occurrence *seen_add(struct seen *seen, struct seen_key key,
                                  struct occurrence occurrence);
void seen_free(struct seen *seen);
