/* What each command of the control protocol takes and does. */
#pragma once

#include "control/json_text.h"
#include "control/ops.h"

#define COMMAND_FIELDS_MAX 4

struct control_handlers {
    const struct control_ops *ops;
    /*
     * Returns NULL, or a message that the caller frees. If it leaves `*awaited` other than 0, the
     * reload is under way, and it is to be called again with that number.
     */
    char *(*reload)(void *context, uint64_t *awaited, FILE *messages);
    void *context;
};

/* What lasts from one of a client's requests to the next. */
struct client_state {
    bool may_subscribe; /* set by the server before each request */
    bool subscribed;
    /* While either is not 0, the request has no reply yet and must be run again. */
    uint64_t awaited_reload;
    uint64_t awaited_change; /* in etcd */
};

static inline bool client_is_waiting(const struct client_state *state)
{
    return state->awaited_reload || state->awaited_change;
}

/* The request's fields have been checked. */
struct call {
    const struct control_ops *ops;
    const struct control_handlers *handlers;
    struct client_state *state;
    const json_t *request;
    json_t *reply;
    struct json_writer *line; /* a reply too large for a JSON tree is written here instead */
};

enum field_type {
    FIELD_TEXT,
    FIELD_TEXT_OR_INTEGER, /* an integer is turned into text */
    FIELD_COUNT,
    FIELD_SWITCH,
};

struct field {
    const char *name;
    enum field_type type;
    bool optional;
};

struct command {
    const char *name;
    /* Adds to the reply. Returns NULL, or a message that the caller frees. */
    char *(*run)(const struct call *call);
    struct field fields[COMMAND_FIELDS_MAX];
};

extern const struct command control_commands[];
extern const size_t control_command_count;
