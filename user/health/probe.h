/* A short exchange with a backend, repeated on a timer: connect, send, read an answer, close. */
#pragma once

#include "core/model.h"
#include "health/replies.h"

struct probe;

enum probe_outcome {
    PROBE_ANSWERED,
    PROBE_UNANSWERED, /* it took the connection, but no answer came */
    PROBE_REFUSED,    /* or cannot be reached */
    PROBE_IGNORED,    /* the connect timed out */
    PROBE_SKIPPED,    /* through the gateway's own trouble */
};

struct probe_role {
    /* The timer has fired while no exchange is under way. */
    void (*on_due)(struct probe *probe);
    /* Once an exchange. `fault` is NULL if it was answered, and the answer is then in `reply`. */
    void (*on_result)(struct probe *probe, enum probe_outcome outcome, const char *fault);
    /* The connection has gone. */
    void (*on_over)(struct probe *probe);
};

enum probe_stage {
    PROBE_IDLE,
    PROBE_DIALING, /* until a Unix socket has room in its queue */
    PROBE_CONNECTING,
    PROBE_READING,
    PROBE_CLOSING,
};

enum probe_answer {
    PROBE_SYN_ACK, /* the handshake is left unfinished, so the application sees nothing */
    PROBE_LINE,
    PROBE_HTTP_STATUS,
    PROBE_DATAGRAM, /* the request is one too */
};

struct probe_exchange {
    uint32_t port; /* 0: the backend's own */
    const char *request;
    size_t request_size;
    enum probe_answer wants;
    uint32_t timeout;
    enum proxy_version proxy; /* of a header to send first */
};

struct probe {
    struct backend *backend;
    const struct probe_role *role;
    struct timer timer;
    struct event *event;
    struct probe *prev, *next; /* in the service's `starved` */
    uint64_t starved_since;    /* 0 while it is not */
    uint64_t full_since;       /* since when every check has found the backend full, or 0 */
    uint64_t began;
    enum probe_stage stage;
    int fd;
    struct endpoint server;
    struct probe_exchange exchange; /* its `request` is the copy below */
    char *request;
    struct reply reply;
};

/* It is due soon; those that are made together are spread. */
struct probe *probe_new(struct backend *backend, const struct probe_role *role, uint32_t interval);
/* Calls nothing of the role. */
void probe_free(struct probe *probe);

void probe_due_in(struct probe *probe, uint32_t interval, uint32_t jitter_percent);
/* For an interval that has been shortened. */
void probe_due_within(struct probe *probe, uint32_t interval);

/* Drops any exchange that is under way. */
void probe_start(struct probe *probe, struct probe_exchange exchange);
/* Ends the exchange under way, whether or not it has had a result. */
void probe_finish(struct probe *probe);
