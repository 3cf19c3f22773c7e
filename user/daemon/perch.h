/* Keeps the scheduler's thread on the CPU that its follower chooses, and wakes it by chimes. */
#pragma once

#include <event2/event.h>
#include <sched.h>

#include "base/loop.h"
#include "datapath/programs.h"
#include "sched/follower.h"

struct perch {
    struct loop *loop;
    enum chime *chime;
    struct follower follower;
    struct timer quiet;
    struct event *chimes;
    bool had_arrival; /* since the thread last slept */
    bool pinned;
    uint32_t cpu;
    cpu_set_t allowed; /* before it was pinned */
};

int perch_open(struct perch *perch, struct loop *loop, const struct programs *programs);
void perch_close(struct perch *perch);

void perch_note_arrival(struct perch *perch, const struct arrival *arrival, bool idle);
/* Before the last look at the ring, since it disowns a chime that is under way. */
void perch_prepare_to_sleep(struct perch *perch);
/* Before work that is long, or that may start a thread or count the CPUs. */
void perch_leave(struct perch *perch);
