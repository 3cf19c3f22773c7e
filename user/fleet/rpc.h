/*
 * Calls to a JSON API over HTTP, through libcurl on an event loop. The library is loaded on demand,
 * since it and the thirty that it needs would cost every daemon megabytes.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "config/config.h"

struct rpc_client;

/*
 * Gets the reply, or each line of a streamed one; or NULL and what went wrong, which is how a
 * stream ends. It may call rpc_cancel_all().
 */
typedef void rpc_handler(void *context, const json_t *reply, const char *fault);

/* Returns NULL, or a message that the caller frees. */
char *rpc_open(struct rpc_client **opened, struct event_base *base,
               const struct fleet_config *config);
void rpc_close(struct rpc_client *client);

struct rpc_request {
    const char *server;
    const char *path;
    json_t *body;    /* is taken over */
    long timeout_ms; /* 0 for a stream */
};

void rpc_send(struct rpc_client *client, struct rpc_request request, rpc_handler *handler,
              void *context);
/* Their handlers are not called again. */
void rpc_cancel_all(struct rpc_client *client);
/* Blocks the thread. Returns NULL, or a message that the caller frees. */
char *rpc_call(struct rpc_client *client, struct rpc_request request, json_t **reply);
