/*
 * Guards: services that count and cap the connections of a server on this host. The kernel does
 * that alone. The daemon sets it up, finds older connections, and sends the resets that it cannot.
 * The eBPF programs are loaded only while there is a guard.
 *
 * A service is named by its index in the `services` map.
 */
#pragma once

#include <penstock/guard.h>

#include "base/instance.h"
#include "base/loop.h"
#include "config/config.h"

#define NOT_GUARDED SERVICES_MAX
#define GUARD_PAGE_SIZE 256

struct guards;

struct guard_setup {
    struct loop *loop;
    const struct instance *instance; /* the maps are shared through its pins */
    const char *no_ebpf;             /* why there are no maps, or NULL */
    const struct service_state *services;
    int clients_map;
    uint32_t max_flows;
    /* A line for the log. `service` is a name, or empty. */
    void (*on_notice)(void *context, const char *service, const char *text);
    void *context;
};

struct guards *guards_open(const struct guard_setup *setup);
/* Leaves them in force. */
void guards_close(struct guards *guards);

/* Loads programs for the guards that are in force, so that a takeover need not pause for that. */
void guards_preload(struct guards *guards);
/*
 * Loads and attaches what `config` needs, to no effect yet. Returns NULL, or a message to free.
 * After a success, nothing is detached or unloaded until guards_commit() or guards_cancel().
 */
char *guards_prepare(struct guards *guards, const struct config *config);
void guards_cancel(struct guards *guards);
/* `indexes` has an entry for each service of `config`. Neither is kept. */
void guards_commit(struct guards *guards, const struct config *config, const uint32_t *indexes);

bool guards_are_loaded(const struct guards *guards);
/* The service that has been guarding this address, even under an earlier daemon, or NOT_GUARDED. */
uint32_t guards_find(const struct guards *guards, const struct listen_config *address);
/* After a change to a service's settings. It need not be a guard. */
void guards_publish(struct guards *guards, uint32_t index, const struct service_config *config,
                    bool starts_counting_clients);
/* The kernel's live counters, or NULL if the service is no guard. */
const struct guard_state *guards_state(const struct guards *guards, uint32_t index,
                                       const struct service_config *config);

/* Entries of the `guard_sockets` map. */
struct guard_page {
    uint32_t bucket; /* where the next page begins; 0 for the first */
    uint32_t count;
    uint64_t cookies[GUARD_PAGE_SIZE];
    struct guard_connection connections[GUARD_PAGE_SIZE];
};

struct guard_details {
    const char *service;
    uint64_t age_ms;
    uint64_t idle_ms;
    uint64_t received;
    uint64_t sent;
};

/* Returns whether another page follows. */
bool guards_read_page(const struct guards *guards, struct guard_page *page);
/* These two return false for a connection that has ended. */
bool guards_read_details(const struct guards *guards, uint64_t cookie,
                         const struct guard_connection *connection, struct guard_details *details);
bool guards_kill(struct guards *guards, uint64_t cookie, const struct guard_connection *connection);
