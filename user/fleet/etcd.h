/* The messages of etcd's v3 JSON API, to and from a fleet's own types. It does no I/O. */
#pragma once

#include <jansson.h>

#include "fleet/replica.h"

#define TRANSACTION_SIZE 128 /* etcd's default --max-txn-ops */

/* Keys leave out the fleet's prefix. */
struct condition {
    char *key;
    int64_t revision; /* of the key's last change; 0 for a key that must not exist */
};

struct operation {
    char *key;
    char *value; /* NULL deletes */
    bool prefix; /* deletes every key that begins so */
    bool leased; /* the key lasts as long as the member's lease */
};

/* One atomic change: if every condition holds, all the operations are carried out. */
struct transaction {
    struct condition conditions[TRANSACTION_SIZE];
    struct operation operations[TRANSACTION_SIZE];
    size_t condition_count;
    size_t operation_count;
};

enum verdict {
    VERDICT_DONE,
    VERDICT_CONFLICT,
    VERDICT_UNKNOWN, /* it may have been carried out, or may be yet */
};

/* These take over their strings. */
void transaction_require(struct transaction *transaction, char *key, int64_t revision);
struct operation *transaction_add(struct transaction *transaction, char *key, char *value);
void transaction_clear(struct transaction *transaction);

/* Every key of the fleet begins with `prefix`, which ends in a slash. */
json_t *etcd_transaction(const char *prefix, const struct transaction *transaction, int64_t lease);
/* A page of the keys. `from` is NULL for the first, and `revision` is then 0. */
json_t *etcd_list(const char *prefix, const json_t *from, int64_t revision);
json_t *etcd_watch(const char *prefix, int64_t after_revision);

/* A 64-bit field, which the API writes as a string. 0 if it is absent or not a number. */
int64_t etcd_number(const json_t *object, const char *name);
int64_t etcd_revision(const json_t *reply);
enum verdict etcd_verdict(const json_t *reply);
/* The text of an error, or NULL if the message is none. */
const char *etcd_error(const json_t *message);

/* These two return NULL, or a static message. `*next` gets the next page's `from`, or NULL. */
const char *etcd_read_page(const char *prefix, const json_t *reply, struct replica *replica,
                           json_t **next);
const char *etcd_read_events(const char *prefix, const json_t *message, struct replica *replica);
