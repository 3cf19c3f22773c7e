/*
 * Gateways that run the real share logic against a model of etcd, on a clock of their own. It fails
 * the test as soon as an admission passes a limit, or the shares in etcd add up to more.
 * Shares that a snapshot has brought back are left out of that sum.
 */
#pragma once

#include <jansson.h>

#include "fleet/member.h"

/* One gateway's use of one limit. Each client connects again as soon as it has been served. */
struct sim_load {
    struct shared_limit *limit;
    uint32_t clients;
    uint32_t running;
    uint32_t cap;
    uint64_t served;
    uint64_t served_at;
    uint64_t longest_wait; /* with clients and none of them running */
};

struct sim_gateway {
    char name[16];
    struct member member;
    struct sim_load *loads;
    uint32_t limit; /* in its file */
    bool up;        /* the daemon; its connections run on without it */
    bool cut_off;
    bool stuck;    /* its connections do not end */
    json_t *cache; /* NAME.fleet; NULL after a reboot */

    uint64_t tick_at;
    uint64_t moved_at;
    uint64_t connect_at;
    uint64_t lease_end;
    size_t watched; /* events so far */
    struct sim_request *request;
};

struct sim_totals {
    uint64_t transactions;
    uint64_t conflicts;
    uint64_t events; /* delivered to watchers */
    uint64_t bytes;  /* of their keys and values */
    size_t largest;  /* operations in one transaction */
};

struct world {
    size_t gateway_count;
    size_t limit_count;
    uint32_t limit;
    uint32_t hold_ms;      /* the mean life of a connection */
    unsigned loss_percent; /* of transactions: the reply is lost, or the request comes late */
    unsigned seed;
    bool sorter;

    uint64_t now;
    struct sim_gateway *gateways;
    uint64_t *running; /* by limit */
    struct sim_totals totals;

    struct sim_key *keys;
    struct sim_event *events;
    size_t event_count;
    struct sim_request *requests;
    struct replica audit; /* always up to date */
    int64_t revision;
    int64_t restored; /* keys up to this revision are a snapshot's */
    struct sim_event *snapshot;
    size_t snapshot_size;
    int64_t snapshot_revision;
};

/* Fill in the first group of fields. */
void world_open(struct world *world);
void world_close(struct world *world);
unsigned world_random(struct world *world, unsigned below);
void world_run(struct world *world, uint64_t milliseconds);
/* Returns how long it took until so many of the first limit's slots ran there, or for NULL
 * anywhere. */
uint64_t world_run_until(struct world *world, const struct sim_gateway *gateway, uint32_t running);

void world_set_clients(struct world *world, struct sim_gateway *gateway, uint32_t clients);
void world_kill(struct sim_gateway *gateway);
/* `token` is its name, unless the host has rebooted or is another. */
void world_start(struct world *world, struct sim_gateway *gateway, const char *token);
/* A new daemon in place of the one that runs, with its shares. */
void world_take_over(struct world *world, struct sim_gateway *gateway);
/* Ends the gateway's connections and its daemon, and empties its run directory. */
void world_power_off(struct world *world, struct sim_gateway *gateway);

void world_snapshot(struct world *world);
/* Both cut every connection to etcd. `bump` is added to the snapshot's revision. */
void world_restore(struct world *world, int64_t bump);
void world_wipe(struct world *world);
/* Returns whether etcd did. */
bool world_forget(struct world *world, const struct sim_gateway *gateway);
