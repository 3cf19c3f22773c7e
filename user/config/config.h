/* A validated configuration, with every default filled in. Durations are in milliseconds. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include <penstock/address.h>
#include <penstock/limit.h>

#include "base/address.h"
#include "base/proxy_header.h"

#define CONFIG_NAME_MAX 63
#define CONFIG_SERVICES_MAX 4096
#define CONFIG_LISTENS_MAX 8192
#define CONFIG_BACKENDS_MAX 65000
#define CONFIG_ACCESS_RULES_MAX 262144
#define CONFIG_SOURCES_MAX 64
#define CONFIG_PREFIXES_MAX 1024 /* in a service's Priority, and in its AcceptProxy */
#define CONFIG_TEXT_MAX 255      /* of a check's path and host, and of AgentSend */
#define CONFIG_WORKERS_MAX 256
#define CONFIG_FLEET_URLS_MAX 16
#define CONFIG_POOL_MAX 16777216

#define DURATION_AUTO (UNLIMITED - 1)

enum lane {
    LANE_AUTO,
    LANE_KERNEL,
    LANE_RELAY,
};

enum balance {
    BALANCE_LEAST_LOAD,
    BALANCE_ROUND_ROBIN,
    BALANCE_FIRST,
    BALANCE_SOURCE,
};

enum check_kind {
    CHECK_NONE,
    CHECK_TCP,
    CHECK_HTTP,
    CHECK_DNS,
};

enum mode {
    MODE_AUTO,
    MODE_SLEEP,
    MODE_BATCH,
    MODE_POLL,
};

enum resolve_family {
    RESOLVE_AUTO, /* the IPv4 addresses, or if there are none, the IPv6 ones */
    RESOLVE_IPV4,
    RESOLVE_IPV6,
    RESOLVE_BOTH,
};

enum on_down {
    ON_DOWN_KEEP,
    ON_DOWN_RESET,
};

struct check_method {
    enum check_kind kind;
    const char *path; /* for CHECK_DNS, the name to ask for; it may end in a dot, or be one */
};

/* Both inclusive. */
struct span {
    uint32_t least;
    uint32_t most;
};

/* Its strings are interned: they last as long as the process, and equal ones are one pointer. */
struct backend_config {
    char name[CONFIG_NAME_MAX + 1];
    struct endpoint endpoint; /* with `host`, only the port; else port 0 if it has no IP address */
    const char *host;         /* or NULL */
    const char *socket_path;  /* or NULL */
    uint32_t multimax;        /* with `MultiMax auto`, the most */
    uint32_t multimax_least;  /* 0 without `MultiMax auto` */
    struct address *sources;  /* of the endpoint's family, or with `host` of either */
    size_t source_count;

    uint32_t weight;
    uint32_t slow_start;
    bool backup;
    bool spill;
    enum proxy_version send_proxy;
    enum resolve_family resolve_family;
    uint32_t resolve_interval;

    struct check_method check;
    uint32_t check_port;    /* 0: the backend's own */
    const char *check_host; /* NULL: the backend's name or address */
    struct span check_status;
    uint32_t check_interval;
    uint32_t check_down_interval; /* 0: as `check_interval` */
    uint32_t check_timeout;
    uint32_t check_stall; /* may be UNLIMITED */
    uint32_t check_rise;
    uint32_t check_fall;
    uint32_t check_jitter; /* percent */
    bool check_passive;
    enum on_down on_down;

    uint32_t agent_port; /* 0: no agent */
    uint32_t agent_interval;
    const char *agent_send; /* a line, without its newline; or NULL */
};

/* False for a sorter that is a budget only. */
static inline bool config_has_address(const struct backend_config *backend)
{
    return backend->endpoint.port || backend->socket_path;
}

#define CONFIG_PRIORITIES_MAX 15 /* different numbers in one service */

struct priority_rule {
    struct prefix prefix;
    uint32_t number;
    uint32_t level; /* how many different numbers of the service are lower */
};

struct listen_config {
    struct endpoint endpoint;
    bool both_families; /* written as :PORT; the address is then 0.0.0.0 */
    bool heavy;         /* SortListen */
    bool udp;
};

struct access_rule {
    struct prefix prefix;
    bool allow;
};

/* It has either guards, or listens and directors. */
struct service_config {
    char name[CONFIG_NAME_MAX + 1];
    struct listen_config *guards;
    size_t guard_count;
    struct listen_config *listens;
    size_t listen_count;
    struct backend_config *directors;
    size_t director_count;
    struct backend_config *sorters;
    size_t sorter_count;
    struct access_rule *access_rules;
    size_t access_rule_count;

    uint32_t max_connection;
    uint32_t max_queue;
    uint32_t max_per_client;
    uint32_t listen_backlog;
    uint32_t queue_timeout; /* may be UNLIMITED */
    uint32_t connect_timeout;
    uint32_t abort_hold; /* may be DURATION_AUTO */
    uint32_t absorb_timeout;
    uint32_t half_closed_timeout; /* may be DURATION_AUTO or UNLIMITED */
    uint32_t probe_after;
    bool abandon_on_close;
    bool log_connections;
    enum lane lane;

    enum balance balance;
    uint32_t total_multimax;
    uint32_t spill_after;
    uint32_t reserve;
    struct span idle_timeout; /* zero: off. Without MIN the two are equal */
    uint32_t priority_aging;
    bool fair_share;
    struct priority_rule *priorities;
    size_t priority_count;
    struct prefix *proxies; /* AcceptProxy */
    size_t proxy_count;

    uint32_t session_timeout;
    uint32_t replies; /* to each request; may be UNLIMITED */

    const char *cgroup; /* an absolute path, interned; NULL for the root */
    bool observe;

    struct backend_config defaults; /* for added backends; its sources are of either family */
};

struct port_range {
    uint16_t low;
    uint16_t high;
};

enum pool_kind {
    POOL_TCP,
    POOL_UDP,
    POOL_KINDS,
};

/* In tickets. Only POOL_TCP's `most` may be UNLIMITED. */
struct pool_size {
    uint32_t least;
    uint32_t most;
    uint32_t step;
};

/* Its strings are interned, and NULL where nothing was given. */
struct fleet_config {
    const char *name;
    const char *urls[CONFIG_FLEET_URLS_MAX]; /* http://HOST:PORT or https://HOST:PORT */
    size_t url_count;
    const char *trust;
    const char *certificate;
    const char *key;
    const char *member; /* NULL: HOST/INSTANCE */
};

struct config {
    struct service_config *services;
    size_t service_count;
    struct address *listened; /* of every service's listens, sorted */
    size_t listened_count;
    struct target_entry *targets; /* see config/targets.h */

    uint32_t max_connection;
    uint32_t max_flows;
    uint32_t stop_timeout;
    struct port_range source_ports; /* zero: every port from 1024 that the host does not use */
    bool auto_resume;
    struct endpoint http; /* port 0: off; the address :: stands for every one, of both families */
    char control_group[CONFIG_NAME_MAX + 1]; /* empty: none */
    struct pool_size pools[POOL_KINDS];
    enum mode mode;
    struct span mode_thresholds; /* events a second: `least` for batches, `most` for polling */
    uint32_t workers;            /* 0: auto */
    uint32_t spread_above;       /* percent of a CPU */
    struct fleet_config fleet;
};

/* What `penstock set` addresses. Both indexes are -1 for the conductor. */
struct config_target {
    int service;
    int backend; /* counts the directors, then the sorters; -1 for the service itself */
};

/* Writes every error and warning to `messages`. Returns NULL if there was an error. */
struct config *config_load(const char *path, FILE *messages);
void config_free(struct config *config);

/* Writes a file that loads to an equal configuration. */
void config_print(const struct config *config, FILE *out);

/* `index` counts the directors, then the sorters. */
struct backend_config *config_backend_at(const struct service_config *service, size_t index);
struct backend_config config_copy_backend(const struct backend_config *backend);
void config_free_backend(struct backend_config *backend);
/* A service that has no addresses, and every setting at its default. */
struct service_config config_default_service(void);
bool config_has_sort_listen(const struct service_config *service);
bool config_has_udp_listen(const struct service_config *service);
bool config_listens_on(const struct config *config, const struct address *address);
/* Fills `listened`, for the function above. */
void config_index_listens(struct config *config);
bool config_has_only_backups(const struct service_config *service);
/* The CPUs that this process may run on. */
unsigned config_usable_cpus(void);
/* Gives `config` the running values of the keys that need a restart, and says which differed. */
void config_keep_fixed(const struct config *running, struct config *config, FILE *messages);

/* :PORT or ADDRESS:PORT, after "udp " if that is its protocol, as in the file. */
struct address_text config_listen_text(const struct listen_config *listen);
/* ADDRESS/LENGTH, as in the file. */
struct address_text config_prefix_text(const struct prefix *prefix);

struct place_text {
    char text[CONFIG_TEXT_MAX + sizeof(":65535")];
};

/* ADDRESS:PORT, HOST:PORT or unix:PATH, as in the file; empty for a budget. */
struct place_text config_backend_text(const struct backend_config *backend);

/* The key's own spelling, or NULL if there is no such key. */
const char *config_key_name(const char *key);
/* A value as `set` takes it, which the caller frees. NULL if the target has no such key. */
char *config_value(const struct config *config, const char *target, const char *key);

/* Looks up "conductor", SERVICE or SERVICE/BACKEND in constant time. */
bool config_find(const struct config *config, const char *target, struct config_target *found);

/* These four return NULL, or a message that the caller frees; nothing has then changed. */
char *config_resolve(const struct config *config, const char *target, struct config_target *found);
/* `definition` is what follows the name in a file. The service's backends may move in memory. */
char *config_add_backend(struct config *config, const char *target, bool sorter,
                         const char *definition, struct config_target *added);
/* `removed` is where the backend was. Those after it move down by one. */
char *config_remove_backend(struct config *config, const char *target,
                            struct config_target *removed);
/* Changes one live setting. Spaces separate the words of `value`. A replaced list is freed. */
char *config_set(struct config *config, const char *target, const char *key, const char *value,
                 struct config_target *changed);
