/* What agents and HTTP checks answer. No I/O. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define REPLY_MAX 512

enum agent_mode {
    AGENT_READY,
    AGENT_DRAIN,
    AGENT_MAINT,
};

/* What a backend's agent has said so far. */
struct agent_advice {
    uint32_t percent; /* of the configured weight */
    uint32_t maxconn; /* 0: no limit of its own */
    enum agent_mode mode;
    bool down;
};

#define HEALTH_DETAIL_SIZE 64

struct reply {
    char line[REPLY_MAX];
    size_t size;
    bool in_interim; /* among the headers of a 1xx response */
};

/*
 * Adds bytes to a reply that began as zeroes. True once it is complete: an agent's first line, or
 * with `http`, the status line of the final response.
 */
bool reply_add(struct reply *reply, bool http, const char *bytes, size_t size);

/* Applies one line of HAProxy's agent-check protocol. Words that it does not know are ignored. */
void agent_reply_apply(const char *line, size_t size, struct agent_advice *advice);

/* The status code of a response's first line, or -1. */
int http_reply_status(const char *line, size_t size);
