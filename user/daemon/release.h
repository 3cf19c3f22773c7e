/*
 * Kernel-lane connections outlive a stopped daemon, and only this host can see them end. So a fleet
 * member that stops with slots taken, or with etcd out of reach, leaves a process behind. It has no
 * listeners and no control socket, watches the connections as the daemon did, and gives each slot
 * back as it falls free. It ends with the last, or on a request of release_pipe.h. SIGTERM, which
 * it gets when the host shuts down, counts as RELEASE_RESET.
 */
#pragma once

struct main_loop;
struct control_thread;

/*
 * Leaves the fleet, if there is one. Call it once the loop and the control thread have ended. If it
 * cannot finish at once, the process exits with status 0 and the call returns in a child.
 */
void release_shares(struct control_thread *control, struct main_loop *loop);
