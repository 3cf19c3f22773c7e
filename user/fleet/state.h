/* What the files behind fleet.h share. */
#pragma once

#include "fleet/fleet.h"
#include "fleet/link.h"
#include "fleet/share_cache.h"

#define NO_FLEET_TEXT "this gateway is in no fleet: its configuration has no Fleet"
/* As many as the control socket has clients. */
#define FLEET_COMMANDS_MAX 64

/* An operator's change on its way to etcd. */
struct fleet_command {
    struct fleet *fleet;
    uint64_t number;
    uint64_t deadline; /* 0 once it has its result */
    char *fault;
    char *subject; /* a target, or a member */
    char *before;  /* the target's limit; NULL for a member */
    char *after;
};

struct fleet {
    struct fleet_callbacks callbacks;
    struct member member;
    struct etcd_link link;
    struct share_cache cache;
    struct transaction transaction;
    struct event *tick;
    char *name; /* the member's */
    bool takes_over;
    bool in_background; /* the daemon has stopped, and this process waits for its connections */
    json_t *inherited;  /* the predecessor's share cache, until etcd has answered or failed to */
    int64_t applied;    /* the fleet-wide settings up to this revision */
    uint64_t review_at;

    uint64_t command_count;
    struct fleet_command commands[FLEET_COMMANDS_MAX]; /* by number, as a ring */

    enum membership reported;
    bool reported_outage;
    bool reported_roll_call;
    uint32_t disputed; /* limits */
};

static inline const struct config *running_config(const struct fleet *fleet)
{
    return fleet->callbacks.config(fleet->callbacks.context);
}

/* The key that a fleet shares for SERVICE/BACKEND or for SERVICE. */
static inline const char *limit_key(const char *target)
{
    return strchr(target, '/') ? "MultiMax" : "TotalMultiMax";
}

/* commands.c. Applies the values from `set --fleet` that are new. */
void fleet_apply_settings(struct fleet *fleet);
/* Deletes from etcd those that a reload or a local `set` has replaced here. */
void fleet_withdraw_settings(struct fleet *fleet);
/* Fails the commands whose request was cancelled when the link failed. */
void fleet_expire_commands(struct fleet *fleet, uint64_t now);
void fleet_free_commands(struct fleet *fleet);

/* report.c */
__attribute__((format(printf, 3, 4))) void
fleet_notify(const struct fleet *fleet, const char *target, const char *format, ...);
/* Logs what has changed about the members and their limits. */
void fleet_log_changes(struct fleet *fleet);
