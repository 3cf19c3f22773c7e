/* A director or a sorter as the daemon runs it. */
#pragma once

#include <uthash.h>

#include <penstock/closing.h>

#include "base/hash.h"
#include "base/memory.h"
#include "core/health.h"
#include "core/path.h"
#include "core/udp_answers.h"
#include "core/view.h"
#include "fleet/share.h"
#include "health/lookup.h"
#include "sched/group.h"
#include "sched/tuner.h"

/* One with a host name takes no connections itself: it is the `parent` of one for each address. */
struct backend {
    struct sched_backend sched;

    /* backend_set.c */
    struct backend_key key;
    UT_hash_handle hh; /* in the service's `backend_set` */
    struct backend_config config;
    struct service *service;
    struct backend *parent;
    enum admin_state admin_state;
    uint32_t position;
    uint32_t saved_as; /* its position in the handover stream */
    bool was_draining; /* while a configuration is being matched */

    /* checks.c */
    struct monitor *check;
    struct backend *prev_starved, *next_starved; /* set while its check waits for a slot */
    uint64_t full_since; /* since when every check has found it full, or 0 */
    struct monitor *agent;
    struct agent_advice advice;
    struct lookup *lookup;
    struct host_answer answer;
    uint32_t answer_changes;
    bool lookup_failing;
    bool check_has_slot;

    /* health.c */
    struct health health;
    struct stall_sample stall;
    uint64_t failures;
    uint64_t quiet_until; /* for the log */
    bool failure_logged;

    /* capacity.c */
    struct tuner tuner;
    uint32_t slots_on_trial;
    uint64_t ramp_start; /* 0: SlowStart is over */
    struct timer timer;

    struct share share;
    struct path path;
    struct udp_history udp;
    struct answer_times answer_times; /* over TCP */
    uint64_t served;
};

struct backend_name {
    char text[2 * (CONFIG_NAME_MAX + 1)];
};

/* NULL for NULL. */
static inline struct backend *backend_of_sched(struct sched_backend *sched)
{
    return sched ? CONTAINER_OF(sched, struct backend, sched) : NULL;
}

/* True for the name itself, and false for one of its addresses. */
static inline bool backend_is_host_name(const struct backend *backend)
{
    return backend->config.host && !backend->key.endpoint.port;
}

/* SERVICE/BACKEND */
struct backend_name backend_name(const struct backend *backend);
/* Learns from a connection's record of its longest answer. */
void backend_note_answer(struct backend *backend, uint16_t longest_answer);

/* A line about its health, which names the address where the backend's name does not. */
__attribute__((format(printf, 2, 3))) void backend_announce(const struct backend *backend,
                                                            const char *format, ...);
