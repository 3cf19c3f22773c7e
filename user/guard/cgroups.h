/* The cgroups that guards are attached to, and which sockets are in them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct cgroup {
    const char *path; /* interned */
    uint64_t id;      /* 0 while there is no such directory */
};

struct cgroups {
    struct cgroup *at;
    size_t count;
    struct known_cgroup *known; /* the answers of cgroups_cover() so far */
};

/* Where the hierarchy is mounted, interned, or NULL. */
const char *cgroup_root(void);
/* Returns a descriptor or -errno: -EMEDIUMTYPE for a directory that is not of cgroup2. */
int cgroup_open(const char *path, uint64_t *id);

const struct cgroup *cgroups_find(const struct cgroups *cgroups, const char *path);
bool cgroups_has(const struct cgroups *cgroups, uint64_t id);
/* Whether it is one of them, or below one. */
bool cgroups_cover(struct cgroups *cgroups, uint64_t id);
void cgroups_free(struct cgroups *cgroups);
