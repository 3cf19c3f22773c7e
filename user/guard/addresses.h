/* Which guard an address belongs to, here and in the kernel. */
#pragma once

#include "core/model.h"
#include "guard/programs.h"

#define NOT_GUARDED SERVICES_MAX

struct guarded_address {
    struct endpoint endpoint;
    uint32_t service;
};

struct guarded_addresses {
    struct guarded_address *at; /* sorted */
    size_t count;
    struct port_range ports; /* that spans them all; empty if `low` is above `high` */
};

/* Makes them those of the conductor's services. One that stays is never unguarded meanwhile. */
int guarded_addresses_publish(struct guarded_addresses *addresses,
                              const struct guard_programs *programs,
                              const struct conductor *conductor);
/* The index of the service that guards a connection to `local`, or NOT_GUARDED. */
uint32_t guarded_addresses_find(const struct guarded_addresses *addresses,
                                const struct endpoint *local);
/* The same for a configuration's address, by what the kernel has, even from an earlier daemon. */
uint32_t guarded_addresses_ask_kernel(const struct guard_programs *programs,
                                      const struct listen_config *address);
