/*
 * POSTs of JSON through libcurl, on an event loop. The library is loaded only here and now, since
 * it and the thirty that it needs would cost every daemon megabytes.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "config/config.h"

struct poster;

/*
 * Gets the reply, or each line of a streamed one; or NULL and what went wrong, which is how a
 * stream ends. Unless it has had a line of a stream, the post is gone by then. It may cancel any
 * post.
 */
typedef void post_handler(void *context, const json_t *reply, const char *fault);

/* Returns NULL, or a message that the caller frees. */
char *poster_open(struct poster **opened, struct event_base *base,
                  const struct fleet_config *config);
void poster_close(struct poster *poster);

struct post_request {
    const char *server;
    const char *path;
    json_t *body;    /* is taken over */
    long timeout_ms; /* 0 for a stream */
};

void poster_send(struct poster *poster, struct post_request request, post_handler *handler,
                 void *context);
/* Their handlers are not called again. */
void poster_cancel_all(struct poster *poster);
/* Blocks the thread. Returns NULL, or a message that the caller frees. */
char *poster_call(struct poster *poster, struct post_request request, json_t **reply);
