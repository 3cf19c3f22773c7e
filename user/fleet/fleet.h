/*
 * A gateway's membership of a fleet. It runs on the control thread, and borrows the scheduler's for
 * a short exchange at every tick. Without `Fleet`, conductor->fleet is NULL and these do nothing.
 */
#pragma once

#include "control/remote.h"

/* Returns NULL, or a message that the caller frees. It touches nothing outside the process. */
char *fleet_open(struct remote *remote, bool takes_over);
/* Once the configuration is in place, and before anyone is served. */
void fleet_start(struct remote *remote);
void fleet_close(struct remote *remote);

enum leaving {
    LEAVING_DONE,    /* etcd has nothing left of this member */
    LEAVING_IN_USE,  /* slots are still taken */
    LEAVING_WAITS,   /* for etcd */
    LEAVING_CUT_OFF, /* every server has been tried in vain */
};

/* The rest are for a member that is stopping, once the control thread has ended. */
enum leaving fleet_leave(struct remote *remote);
/* These two move it to the scheduler's thread. The second returns as fleet_open() does. */
void fleet_disconnect(struct remote *remote);
char *fleet_reconnect(struct remote *remote);
