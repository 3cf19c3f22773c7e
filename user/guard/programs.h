/* The guards' eBPF programs and their pins. The daemon holds no link: the pins alone do. */
#pragma once

#include "guard/cgroups.h"
#include "guard/guards.h"

/* Attached in this order, so that nothing is counted before it can be released. The numbers are
 * in the names of pins. */
enum guard_hook {
    HOOK_SOCK_RELEASE,
    HOOK_SOCK_OPS,
    HOOK_INGRESS,
    HOOK_SK_LOOKUP, /* of the network namespace; the others are of a cgroup */
    HOOK_COUNT,
};

struct guard_programs {
    struct guard_bpf *skeleton;
    struct guard_host *host;
    struct guard_state *states;
    struct bpf_program *hooks[HOOK_COUNT];
    struct {
        int addresses, sockets, listeners, resets;
    } map;
};

/* Loads them on the instance's pinned maps, and pins those of the guards that are missing. */
int guard_programs_load(struct guard_programs *programs, const struct guard_setup *setup);
void guard_programs_unpin(const struct guard_programs *programs);
void guard_programs_close(struct guard_programs *programs);

bool guard_programs_run(const struct guard_programs *programs, struct guard_command command);

struct index_set {
    uint8_t bits[SERVICES_MAX / CHAR_BIT];
};

/* Whether the guards' maps are there, and whether those still hold an address. */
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
