/* What the daemon holds for its guards. The counts themselves are the kernel's. */
#pragma once

#include "core/model.h"
#include "guard/addresses.h"
#include "guard/cgroups.h"

struct guards {
    struct conductor *conductor;
    struct guard_programs programs;
    struct guarded_addresses addresses;
    struct cgroups cgroups;
    const char *root; /* the cgroup of guards that name none */
    struct mnl_socket *diag;

    struct ring_buffer *resets;
    struct event *resets_event;
    unsigned resets_this_turn;

    int creations; /* inotify, on the parents of the cgroups */
    struct event *creations_event;

    /* Many guards may get a MaxPerClient in one reload, and one walk serves them all. */
    bool reconfiguring;
    bool clients_uncounted;

    struct timer tick;
    uint64_t survey_due;
    uint64_t survey_pause;
    uint64_t quiet_until; /* for the log */
};

__attribute__((format(printf, 2, 3))) void guards_complain(struct guards *guards,
                                                           const char *format, ...);
