/* The cgroups that guards are attached to, as those come and go. */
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

struct guards;
struct service_config;

/* Attaches and never detaches. Returns NULL, or a message to free. */
char *cgroups_prepare(struct guards *guards, const struct service_config *config);
/* Attaches and detaches for `guards->services`. True if the cgroups have changed. */
bool cgroups_update(struct guards *guards);

bool cgroups_has(const struct cgroups *cgroups, uint64_t id);
/* Whether it is one of them, or below one. */
bool cgroups_cover(struct cgroups *cgroups, uint64_t id);
void cgroups_free(struct cgroups *cgroups);
