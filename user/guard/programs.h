/* The guards' eBPF object, which is loaded only where there is a guard. */
#pragma once

#include <penstock/guard.h>

#include "datapath/programs.h"

/* In the order of attachment: nothing is counted before it can be given back. */
enum guard_hook {
    HOOK_CLOSE,
    HOOK_TRACK,
    HOOK_CLAIM,
    HOOK_SCREEN, /* of the network namespace; the others are of a cgroup */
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

/* Loads them on the counts and rules of `shared`, and on the guards' pinned maps if there are any.
 */
int guard_programs_load(struct guard_programs *programs, const struct programs *shared,
                        const struct instance *instance);
void guard_programs_unpin(const struct guard_programs *programs);
void guard_programs_close(struct guard_programs *programs);

bool guard_programs_run(const struct guard_programs *programs, struct guard_command order);
