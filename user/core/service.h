/* Services as the daemon runs them. One that leaves the configuration stays until it is idle. */
#pragma once

#include <stdatomic.h>

#include "base/loop.h"
#include "core/event_queue.h"
#include "core/flood.h"
#include "fleet/share.h"
#include "sched/scheduler.h"

#define LOG_QUIET_MS 10000

/* Connections whose backend has closed and whose client is silent, until their slots are wanted. */
struct half_closed {
    struct ticket *tickets; /* oldest first */
    struct timer timer;
    uint64_t refusals_seen;
    uint32_t timeout; /* as last published */
};

struct service {
    struct services *all;
    struct loop *loop;
    struct datapath *datapath;
    struct tickets *tickets;
    struct event_queue *events;
    struct service *prev, *next; /* in `all->list` */

    const struct service_config *config;
    struct service_config stand_in; /* serves as `config` while the configuration has none */
    struct service_state *state;
    uint32_t index; /* of `state` */
    enum admin_state admin_state;
    struct sched_service sched;
    struct timer sched_timer; /* for when time alone may let a waiter run */
    struct service *next_dirty;
    bool dirty;
    bool has_waiters;
    bool counts_clients;

    /* backend_set.c */
    struct backend **backends; /* as in `config`: the directors, then the sorters */
    size_t backend_count;
    size_t active_count;         /* those, and the addresses of host names */
    struct backend *backend_set; /* all of them, and removed ones that still have connections */

    /* phase.c */
    struct lane_counts running;
    uint32_t arriving; /* tickets that the scheduler has not seen yet */
    uint32_t closing;
    uint32_t session_count;

    struct handshake *handshakes; /* oldest first */
    struct backend *starved;      /* whose checks wait for a slot, longest first */
    struct flood_guard flood;
    struct half_closed half_closed;
    struct service_share share;
    uint64_t udp_heard_at; /* the latest of its backends' */
    struct service_totals totals;
    uint64_t refusals_logged[REFUSAL_COUNT];
    uint64_t quiet_until[REFUSAL_COUNT];
};

struct services {
    /* What the conductor hands its services. A file can use only those whose headers it includes.
     */
    struct loop *loop;
    struct datapath *datapath;
    struct tickets *tickets;
    struct event_queue *events;
    struct listeners *listeners;
    struct sessions *sessions;
    struct sweep *sweep;
    struct guards *guards;
    struct places *places; /* under the conductor's MaxConnection */

    struct config *config;       /* NULL until the first has been applied */
    struct service **configured; /* as in `config` */
    struct service *list;        /* removed ones too */
    struct service *by_index[SERVICES_MAX];
    uint32_t count;
    uint32_t next_index;
    size_t next_to_log;
    struct service *dirty;
    uint32_t with_waiters;
    int32_t reserve_drift; /* as of the last tick */
    bool has_removed;      /* services or backends that are not yet freed */
    bool in_fleet;
    bool serving; /* the first configuration is in place */
    atomic_bool draining;
    atomic_bool stopping;
};

/*
 * A service on the entry `index` of the kernel's table, with whatever that has counted. It counts
 * as removed, with the settings of `like`, until it is configured.
 */
struct service *service_new(struct services *services, uint32_t index, const char *name,
                            const struct service_config *like);
/* The settings of the service of that name, or else `otherwise`. */
const struct service_config *service_settings_in(const struct config *config, const char *name,
                                                 const struct service_config *otherwise);
/* There must be fewer than SERVICES_MAX. */
uint32_t services_free_index(struct services *services);
/* Lets it do without the configuration that it had. */
void service_retire(struct service *service);
/* Frees what is removed and idle, or with `all`, everything. */
void services_reap(struct services *services, bool all);

/* Brings the gate, the scheduler and the waiters into line with the service's own settings. */
void service_publish(struct service *service);
/* Only the scheduler's part of that. */
void service_publish_policy(struct service *service);
void service_publish_relay_reason(struct service *service);
/* After any Reserve has changed. */
void services_publish_reserves(struct services *services);
/* Logs refusals, and mends the count of reserved places. Call about once a second. */
void services_tick(struct services *services);

/* Something has happened that may let a waiter run. */
void service_mark_dirty(struct service *service);

void service_count_refusal(struct service *service, enum refusal refusal);
/* Logs what is new, each reason at most every ten seconds. Returns how many lines it wrote. */
unsigned service_log_refusals(struct service *service);

/* The most that the fleet allows. A limit that it has yet to look at allows nothing. */
static inline uint32_t share_cap(const struct service *service, const struct share *share)
{
    return service->all->in_fleet ? share->cap : UNLIMITED;
}
