/* Operators' changes that are on their way to etcd. The control thread does not wait for them. */
#pragma once

#include "fleet/link.h"

/* As many as the control socket has clients. */
#define FLEET_REQUESTS_MAX 64

struct fleet_request {
    struct fleet_requests *all;
    uint64_t number;
    uint64_t deadline; /* 0 once it has its result */
    char *fault;
    char *subject; /* a target, or a member */
    char *before;  /* the target's limit; NULL for a member */
    char *after;
};

struct fleet_requests {
    struct etcd_link *link;
    void (*on_result)(struct fleet_requests *requests, const struct fleet_request *request);
    uint64_t count;
    struct fleet_request at[FLEET_REQUESTS_MAX];
};

bool requests_have_room(const struct fleet_requests *requests);
/* Clears the transaction, and takes over the strings of `request`. Returns its number. */
uint64_t requests_send(struct fleet_requests *requests, struct transaction *transaction,
                       struct fleet_request request);
/* Fails those whose post was cancelled with the rest of the link's. */
void requests_expire(struct fleet_requests *requests, uint64_t now);
/* Once there is a result, zeroes `*number`. Returns NULL, or a message that the caller frees. */
char *requests_result(const struct fleet_requests *requests, uint64_t *number);
void requests_free(struct fleet_requests *requests);
