/* Making views. */
#pragma once

#include "core/conductor.h"

struct snapshot {
    struct view *view;
    struct service **services;
    size_t count;
    size_t service; /* these two say how far it has got */
    size_t backend;
};

/*
 * Begins a view of every service, or of `only`. No service may be freed until it is finished.
 * Finding the backends' paths is most of a first view's cost, so with `view` NULL it does only
 * that.
 */
struct snapshot snapshot_begin(struct conductor *conductor, struct service *only,
                               struct view *view);
/* Resumable. */
bool snapshot_take(struct conductor *conductor, struct snapshot *snapshot, struct budget *budget);
