/* What the files of this folder share. The counts themselves are the kernel's. */
#pragma once

#include <event2/event.h>

#include "guard/programs.h"

struct guarded_service {
    uint32_t index;
    const char *cgroup; /* interned */
};

struct guarded_address {
    struct endpoint endpoint;
    uint32_t service;
};

/* All but `setup` is zero while the programs are not loaded. */
struct guards {
    struct guard_setup setup;
    struct guard_programs programs;
    struct mnl_socket *diag;

    /* As of the last commit. */
    struct guarded_service *services;
    size_t service_count;
    struct guarded_address *addresses; /* sorted */
    size_t address_count;
    struct port_range ports; /* spans the addresses */

    bool prepared;          /* a commit is to come, and the kernel is partly set up for it */
    bool clients_uncounted; /* a guard has a new MaxPerClient */

    struct cgroups cgroups;
    const char *root; /* the cgroup of guards that name none */
    int inotify;      /* on the parents of the cgroups */
    struct event *inotify_event;

    struct ring_buffer *resets;
    struct event *resets_event;
    unsigned resets_this_turn;

    struct timer tick;
    uint64_t reconcile_at;
    uint64_t reconcile_pause;
    uint64_t quiet_until; /* for guards_warn() */
};

__attribute__((format(printf, 3, 4))) void guards_notify(struct guards *guards, uint32_t service,
                                                         const char *format, ...);
/* For a failure that is no one service's, and may repeat. Most repeats are dropped. */
#define guards_warn(guards, ...) guards_notify(guards, NOT_GUARDED, __VA_ARGS__)

/* addresses.c. An address that stays is never unguarded during the update. */
int addresses_publish(struct guards *guards, const struct config *config, const uint32_t *indexes);
/* The service that guards a connection to `local`, or NOT_GUARDED. */
uint32_t addresses_match(const struct guards *guards, const struct endpoint *local);

/* reconcile.c. Tells the kernel this namespace's listeners, and finds those outside the cgroups. */
void reconcile_listeners(struct guards *guards);
/* Counts older connections, and stops counting those that are gone or no longer guarded. */
void reconcile_connections(struct guards *guards);
/* Counts the open connections toward a MaxPerClient that has been set since they came. */
void reconcile_clients(struct guards *guards);
