/* The guards' eBPF object, which is loaded only where there is a guard. */
#pragma once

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
