/* Requests to the daemon, and its replies. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/instance.h"

/* All but the first two fields are optional. */
struct query {
    const struct instance *instance;
    const json_t *request; /* NULL stands for operands that JSON cannot hold */
    bool once_only;        /* carrying it out twice would do harm */
    int timeout_seconds;   /* in place of the usual 5 */
    FILE **stream;         /* gets the open connection after a good reply, with no timeout */
    char **verbatim;       /* may get a good reply's line; `reply` then holds only "ok" */
};

/* The command with NAME, TEXT pairs up to a NULL name. A pair whose text is NULL is left out. */
__attribute__((sentinel)) json_t *request_make(const char *command, ...);

/*
 * Gathers all the pages of the reply, and asks again when a takeover cuts it off. Returns NULL, or
 * a message that the caller frees. The caller also releases `reply`, which a refusal sets too.
 */
char *ask(const struct query *query, json_t **reply);

/* These release the request. They return the reply, or NULL after printing what went wrong. */
json_t *ask_daemon(const struct instance *instance, json_t *request);
json_t *ask_daemon_once(const struct instance *instance, json_t *request);

/* Without the defaults and zeros that make up most of a large status. */
json_t *request_brief_status(const char *service_or_null);

/* Releases the reply, and returns the exit status that it stands for. */
int exit_status_of(json_t *reply);
