/*
 * A member's connection to etcd: it reads the keys, watches them, and keeps a lease. Whatever goes
 * wrong, it takes the member offline and starts over at the next server.
 */
#pragma once

#include "fleet/member.h"
#include "fleet/rpc.h"

#define LINK_FAULT_SIZE 256
#define LINK_REQUEST_TIMEOUT_MS 2000

struct etcd_link {
    struct member *member;
    struct rpc_client *client;
    struct fleet_config config;
    char *prefix;
    struct event *tick; /* the owner's; made to fire when the member may have more to do at once */

    size_t server;
    bool started;
    int64_t listed; /* the revision of the pages */
    int64_t lease;
    uint64_t due; /* for the next start, or the next renewal */
    uint64_t written_at;
    unsigned failures;           /* since it last worked */
    char fault[LINK_FAULT_SIZE]; /* the latest; printable ASCII */

    uint64_t transactions;
    uint64_t conflicts;
};

/* Returns NULL, or a message that the caller frees. */
char *link_open(struct etcd_link *link, struct event_base *base, const struct fleet_config *config,
                struct member *member);
void link_close(struct etcd_link *link);
const char *link_server(const struct etcd_link *link);

/* Takes the member offline, until it has started over. */
void link_fail(struct etcd_link *link, const char *cause);
/* Starts and renews what is due. */
void link_tick(struct etcd_link *link, uint64_t now);
/* These four send the transaction and clear it. The first is for one from member_propose(). */
void link_propose(struct etcd_link *link, struct transaction *transaction);
/* For one whose verdict does not matter. */
void link_send(struct etcd_link *link, struct transaction *transaction);
/* The handler is not called if the link fails first. */
void link_request(struct etcd_link *link, struct transaction *transaction, rpc_handler *handler,
                  void *context);
/* Blocks the thread for a few seconds at most. Returns as link_judge() does. */
char *link_commit(struct etcd_link *link, struct transaction *transaction);
/* Returns NULL if the transaction is done, or else a message that the caller frees. */
char *link_judge(const struct etcd_link *link, const json_t *reply, const char *fault);
