/*
 * A gateway's membership of a fleet. It runs on the control thread, and borrows the scheduler's for
 * a short exchange at every tick. Without `Fleet`, conductor->fleet is NULL and these do nothing.
 */
#pragma once

#include "daemon/control_thread.h"

/* Returns NULL, or a message that the caller frees. It touches nothing outside the process. */
char *fleet_open(struct control_thread *control, bool takes_over);
/* Once the configuration is in place, and before anyone is served. */
void fleet_start(struct control_thread *control);
void fleet_close(struct control_thread *control);

enum leaving {
    LEAVING_DONE,    /* etcd has nothing left of this member */
    LEAVING_IN_USE,  /* slots are still taken */
    LEAVING_WAITS,   /* for etcd */
    LEAVING_CUT_OFF, /* every server has been tried in vain */
};

/* The rest are for a member that is stopping, once the control thread has ended. */
enum leaving fleet_leave(struct control_thread *control);
/* These two move it to the scheduler's thread. The second returns as fleet_open() does. */
void fleet_disconnect(struct control_thread *control);
char *fleet_reconnect(struct control_thread *control);

/* For struct control_ops. */
char *control_fleet_describe(void *context, const char *service, json_t *reply);
char *control_fleet_set(void *context, const char *target, const char *key, const char *value,
                        uint64_t *awaited);
char *control_fleet_forget(void *context, const char *member, bool *alive, uint64_t *awaited);
char *control_fleet_result(void *context, uint64_t *awaited);
