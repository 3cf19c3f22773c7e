/* Which lane reaches a backend, and from which address. */
#pragma once

#include "config/config.h"
#include "datapath/topology.h"
#include "net/dial.h"

struct backend;

/* One of the addresses that connections to a backend come from. */
struct source {
    struct address address;
    struct route route;
    struct port_pool *pools[POOL_KINDS]; /* NULL until the kernel lane has used it */
};

struct nat_check {
    bool translated; /* by a NAT rule */
    uint32_t firewall_epoch;
    uint64_t due; /* 0 before the first */
};

/* How a backend is reached. Worked out on first use, and again after the network changes. */
struct path {
    struct source *sources;
    size_t source_count;
    size_t turn;
    enum relay_reason relay_reason;
    bool binds; /* the kernel would choose another source */
    bool loops; /* it is the backend's own service */
    bool uses[POOL_KINDS];
    uint32_t epoch;
    struct nat_check nat_checks[POOL_KINDS];
    uint64_t answered_at;   /* the last connect that is known to have worked */
    uint64_t blocked_until; /* the kernel lane does not get through */
    uint64_t test_due;
};

/* As far as is known without sending anything. */
const struct path *path_of(struct backend *backend);
/* Why the backend is out of the kernel lane's reach, if it is. */
enum relay_reason path_relay_reason(struct backend *backend);
/* The same for one client. It may send a packet to find out whether a NAT rule applies. */
enum relay_reason path_relay_reason_for(struct backend *backend, const struct tuple *client);
/* Takes the sources in turn. NULL if the kernel lane cannot use this one. */
struct port_pool *path_next_pool(struct backend *backend, enum pool_kind kind);
/* For a socket of the daemon's own. False if no Source address is on this host. */
bool path_destination(struct backend *backend, struct destination *destination);

/* Whether a connection to this endpoint of the host would reach the service itself. */
bool path_is_own(const struct service_config *service, const struct endpoint *local);
/* The host has no address of the backend's family, and will not soon have one. */
bool path_lacks_route(struct backend *backend);
void path_free(struct path *path);
