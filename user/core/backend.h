/* Naming backends. */
#pragma once

#include "core/model.h"

struct backend_name {
    char text[2 * (CONFIG_NAME_MAX + 1)];
};

/* Never 0. */
uint32_t backend_tag(const char *name);
/* SERVICE/BACKEND */
struct backend_name backend_name(const struct backend *backend);
/* NULL for NULL. */
struct backend *backend_of_sched(struct sched_backend *sched);
/* True for the name itself, and false for one of its addresses. */
bool backend_is_host_name(const struct backend *backend);

/* A line about its health, which names the address where the backend's name does not. */
__attribute__((format(printf, 2, 3))) void backend_announce(const struct backend *backend,
                                                            const char *format, ...);
