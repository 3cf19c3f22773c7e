/* An instance's directory in the BPF file system. */
#pragma once

#include <penstock/state.h>

#include "base/instance.h"

/* Mounts the file system if nobody has, and makes the directory. -ENODEV: there is none to use. */
int pins_prepare(const struct instance *instance);
/* Returns a descriptor or -errno. */
int pins_open(const struct instance *instance, const char *name);
/* These detach links too. The second removes everything, of any format. */
void pins_unpin(const struct instance *instance, const char *name);
int pins_remove(const struct instance *instance);

/* Returns -ENOENT if nothing usable is pinned. */
int pins_read_conductor(const struct instance *instance, struct conductor_state *state);
/* Whether slots are still held for connections that have ended. */
bool pins_hold_slots(const struct instance *instance);

/* Identifies the calling process's network namespace. */
__u64 network_namespace_cookie(void);

/* Calls `each` for every entry of a hash map. It may change the map. */
int map_walk(int fd, void (*each)(void *context, const void *key, const void *value),
             void *context);
