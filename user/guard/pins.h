/* What guards leave in the instance's directory. The daemon holds no link: the pins alone do. */
#pragma once

#include "guard/cgroups.h"
#include "guard/programs.h"

struct index_set {
    uint8_t bits[SERVICES_MAX / CHAR_BIT];
};

/* Whether a map or a pin of this name is the guards' own. */
bool guard_pins_owns(const char *name);
/* Whether their maps are there, and whether those still hold an address. */
bool guard_pins_exist(const struct instance *instance);
bool guard_pins_in_force(const struct instance *instance);
/* The services that have such an address. */
struct index_set guard_pins_services(const struct instance *instance);
/* How many of the places that the kernel holds are not a guard's. */
unsigned guard_pins_count_others(const struct instance *instance);

/* These two leave alone what is attached already. */
int guard_pins_attach_namespace(const struct instance *instance,
                                const struct guard_programs *programs);
int guard_pins_attach_cgroup(const struct instance *instance, const struct guard_programs *programs,
                             int fd, uint64_t id);
/* Puts these programs in place of an earlier daemon's, each in one step. */
void guard_pins_renew(const struct instance *instance, const struct guard_programs *programs);
/* Detaches from every cgroup but those. With NULL, from the network namespace too. */
void guard_pins_detach(const struct instance *instance, const struct cgroups *kept);
