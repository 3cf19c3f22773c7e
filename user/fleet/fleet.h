/*
 * A gateway's membership of a fleet: usage goes in, and caps come out. Only one thread at a time
 * uses it, the one that runs its event base. A function that returns `char *` returns NULL, or a
 * message that the caller frees.
 */
#pragma once

#include <jansson.h>

#include "base/instance.h"
#include "config/config.h"

struct event_base;
struct fleet;
struct member;

struct fleet_callbacks {
    /* Puts each limit's cap in force and reports its usage (see member.h). False if it cannot. */
    bool (*exchange)(void *context, struct member *member);
    /* The running configuration. */
    const struct config *(*config)(void *context);
    /* As `penstock set` does. */
    char *(*set)(void *context, const char *target, const char *key, const char *value);
    /* A line for the log. `target` may be empty. */
    void (*on_notice)(void *context, const char *target, const char *text);
    void *context;
};

/* Touches nothing outside the process. `*opened` is to be closed even after a failure. */
char *fleet_open(struct fleet **opened, struct event_base *base, const struct instance *instance,
                 const struct fleet_callbacks *callbacks, bool takes_over);
/* Call it once the configuration is in place, and before anyone is served. */
void fleet_start(struct fleet *fleet, uint64_t uptime_ms);
void fleet_close(struct fleet *fleet);

struct fleet_view {
    bool joined;
    uint32_t members;
    uint32_t silent;
    uint32_t disputed; /* limits */
    uint64_t transactions;
    uint64_t conflicts;
};

/* This and the operators' commands below take NULL for a gateway that is in no fleet. */
struct fleet_view fleet_summarize(const struct fleet *fleet);
char *fleet_describe(struct fleet *fleet, const char *service_or_null, json_t *reply);
/* These two set `*awaited` if the change goes to etcd. Poll fleet_result() with it. */
char *fleet_set(struct fleet *fleet, const char *target, const char *key, const char *value,
                uint64_t *awaited);
/* Sets `*alive` if it fails because the member still has its lease. */
char *fleet_forget(struct fleet *fleet, const char *member, bool *alive, uint64_t *awaited);
/* Zeroes `*awaited` once the change has been made, or has failed. */
char *fleet_result(const struct fleet *fleet, uint64_t *awaited);

enum leaving {
    LEAVING_DONE,    /* etcd has nothing left of this member */
    LEAVING_IN_USE,  /* slots are still taken */
    LEAVING_WAITS,   /* for etcd */
    LEAVING_CUT_OFF, /* every server has been tried in vain */
};

/* The rest are for a member that admits no more. This one may block for a few seconds. */
enum leaving fleet_leave(struct fleet *fleet);
/* Around a fork. From then on, `set` and `config` are not called. */
void fleet_disconnect(struct fleet *fleet);
char *fleet_reconnect(struct fleet *fleet, struct event_base *base);
