/* One atomic change to etcd: if every condition holds, all the operations are carried out. */
#pragma once

#include <stddef.h>
#include <stdint.h>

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
void transaction_add(struct transaction *transaction, struct operation operation);
void transaction_clear(struct transaction *transaction);
