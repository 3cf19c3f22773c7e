#include "fleet/etcd.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"

#define PAGE_KEYS 2000
#define NOT_ETCD "the answer is not etcd's"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static json_t *encode(const char *bytes, size_t size)
{
    AUTO_FREE char *text = must_calloc(howmany(size, 3), 4);
    size_t length = 0;

    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = 0;

        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < size ? (uint8_t)bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            text[length++] = at + i <= size ? alphabet[group >> (18 - 6 * i) & 63] : '=';
    }
    return json_stringn_nocheck(text, length);
}

/* With a terminating zero beyond `*size`. It ends at the first character that is not base64. */
static char *decode(const json_t *string, size_t *size)
{
    const char *text = json_string_value(string) ?: "";
    size_t length = strspn(text, alphabet);
    char *bytes = must_calloc(length + 1, 1);
    uint32_t group = 0;
    unsigned bits = 0;

    *size = 0;
    for (size_t i = 0; i < length; i++) {
        group = (group & 0xff) << 6 | (uint32_t)(strchr(alphabet, text[i]) - alphabet);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            bytes[(*size)++] = (char)(group >> bits);
        }
    }
    return bytes;
}

/* With `end`, the first key beyond those that begin so. */
static json_t *encode_key(const char *prefix, const char *key, bool end)
{
    AUTO_FREE char *whole = must_format("%s%s", prefix, key);
    size_t size = strlen(whole);

    whole[size - 1] += end;
    return encode(whole, size);
}

static json_t *number(int64_t value)
{
    return json_sprintf("%" PRId64, value);
}

static json_t *encode_operation(const char *prefix, const struct operation *operation,
                                int64_t lease)
{
    json_t *key = encode_key(prefix, operation->key, false);

    if (!operation->value)
        return json_pack("{s{soso*}}", "request_delete_range", "key", key, "range_end",
                         operation->prefix ? encode_key(prefix, operation->key, true) : NULL);
    return json_pack("{s{sososo*}}", "request_put", "key", key, "value",
                     encode(operation->value, strlen(operation->value)), "lease",
                     operation->leased ? number(lease) : NULL);
}

void transaction_require(struct transaction *transaction, char *key, int64_t revision)
{
    struct condition *condition = &transaction->conditions[transaction->condition_count++];

    condition->key = key;
    condition->revision = revision;
}

struct operation *transaction_add(struct transaction *transaction, char *key, char *value)
{
    struct operation *operation = &transaction->operations[transaction->operation_count++];

    *operation = (struct operation){};
    operation->key = key;
    operation->value = value;
    return operation;
}

void transaction_clear(struct transaction *transaction)
{
    while (transaction->condition_count)
        free(transaction->conditions[--transaction->condition_count].key);
    while (transaction->operation_count) {
        struct operation *operation = &transaction->operations[--transaction->operation_count];

        free(operation->key);
        free(operation->value);
    }
}

json_t *etcd_transaction(const char *prefix, const struct transaction *transaction, int64_t lease)
{
    json_t *conditions = json_array();
    json_t *operations = json_array();

    for (size_t i = 0; i < transaction->condition_count; i++) {
        const struct condition *condition = &transaction->conditions[i];

        json_array_append_new(conditions, json_pack("{sossssso}", "key",
                                                    encode_key(prefix, condition->key, false),
                                                    "target", "MOD", "result", "EQUAL",
                                                    "mod_revision", number(condition->revision)));
    }
    for (size_t i = 0; i < transaction->operation_count; i++)
        json_array_append_new(operations,
                              encode_operation(prefix, &transaction->operations[i], lease));
    return json_pack("{soso}", "compare", conditions, "success", operations);
}

json_t *etcd_list(const char *prefix, const json_t *from, int64_t revision)
{
    return json_pack("{sosososi}", "key",
                     from ? json_deep_copy(from) : encode_key(prefix, "", false), "range_end",
                     encode_key(prefix, "", true), "revision", number(revision), "limit",
                     PAGE_KEYS);
}

json_t *etcd_watch(const char *prefix, int64_t after_revision)
{
    return json_pack("{s{sososo}}", "create_request", "key", encode_key(prefix, "", false),
                     "range_end", encode_key(prefix, "", true), "start_revision",
                     number(after_revision + 1));
}

int64_t etcd_number(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name)) ?: "";
    char *end;
    long long value = strtoll(text, &end, 10);

    return *end || value < 0 || value == INT64_MAX ? 0 : value;
}

int64_t etcd_revision(const json_t *reply)
{
    return etcd_number(json_object_get(reply, "header"), "revision");
}

enum verdict etcd_verdict(const json_t *reply)
{
    if (!etcd_revision(reply))
        return VERDICT_UNKNOWN;
    return json_is_true(json_object_get(reply, "succeeded")) ? VERDICT_DONE : VERDICT_CONFLICT;
}

/* In a stream it is an object of its own. Newer versions have no field `error` in other replies. */
const char *etcd_error(const json_t *message)
{
    const json_t *error = json_object_get(message, "error");
    const char *text =
        json_string_value(json_object_get(json_is_object(error) ? error : message, "message"));

    return text ?: (error ? NOT_ETCD : NULL);
}

static const char *read_pair(const char *prefix, const json_t *pair, bool deleted,
                             struct replica *replica)
{
    size_t key_size;
    size_t value_size;
    AUTO_FREE char *key = decode(json_object_get(pair, "key"), &key_size);
    AUTO_FREE char *value = decode(json_object_get(pair, "value"), &value_size);
    int64_t revision = etcd_number(pair, "mod_revision");

    if (!revision || strncmp(key, prefix, strlen(prefix)) != 0)
        return NOT_ETCD;
    /* A zero byte must not make it pass for what comes before. */
    if (strlen(value) != value_size)
        value[0] = '\0';
    return replica_apply(replica, strlen(key) == key_size ? key + strlen(prefix) : "",
                         deleted ? NULL : value, revision)
               ? "the fleet has too many members or claims"
               : NULL;
}

const char *etcd_read_page(const char *prefix, const json_t *reply, struct replica *replica,
                           json_t **next)
{
    const json_t *pairs = json_object_get(reply, "kvs");
    size_t count = json_array_size(pairs);
    const char *fault = etcd_revision(reply) ? NULL : NOT_ETCD;

    *next = NULL;
    for (size_t i = 0; i < count && !fault; i++)
        fault = read_pair(prefix, json_array_get(pairs, i), false, replica);
    if (fault || !json_is_true(json_object_get(reply, "more")))
        return fault;
    if (!count)
        return NOT_ETCD;

    size_t size;
    AUTO_FREE char *last = decode(json_object_get(json_array_get(pairs, count - 1), "key"), &size);

    *next = encode(last, size + 1);
    return NULL;
}

const char *etcd_read_events(const char *prefix, const json_t *message, struct replica *replica)
{
    const json_t *result = json_object_get(message, "result");
    const json_t *events = json_object_get(result, "events");
    const char *fault = result ? NULL : NOT_ETCD;

    if (json_is_true(json_object_get(result, "canceled")))
        return etcd_number(result, "compact_revision") ? "its history was compacted under the watch"
                                                       : "it ended the watch";
    for (size_t i = 0; i < json_array_size(events) && !fault; i++) {
        const json_t *event = json_array_get(events, i);
        const char *type = json_string_value(json_object_get(event, "type"));

        fault = read_pair(prefix, json_object_get(event, "kv"), type && strcmp(type, "DELETE") == 0,
                          replica);
    }
    return fault;
}
