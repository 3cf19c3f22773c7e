/* A short exchange with a backend, repeated on a timer: connect, send, read an answer, close. */
#pragma once

#include "base/loop.h"
#include "base/proxy_header.h"
#include "health/replies.h"
#include "net/dial.h"

/* A timer so late shows that the daemon stood still, and the backend may not have had its time. */
#define LATE_TIMER_MS 250

struct monitor;

enum monitor_outcome {
    MONITOR_ANSWERED,
    MONITOR_UNANSWERED, /* it took the connection, but no answer came */
    MONITOR_REFUSED,    /* or cannot be reached */
    MONITOR_IGNORED,    /* the connect timed out */
    MONITOR_SKIPPED,    /* through the gateway's own trouble */
};

struct monitor_handlers {
    /* The timer has fired while no exchange is under way. */
    void (*on_due)(struct monitor *monitor);
    /* Once an exchange. `fault` is NULL if it was answered, and the answer is then in `reply`. */
    void (*on_result)(struct monitor *monitor, enum monitor_outcome outcome, const char *fault);
    /* The connection has gone. */
    void (*on_over)(struct monitor *monitor);
};

enum monitor_stage {
    MONITOR_IDLE,
    MONITOR_DIALING, /* until a Unix socket has room in its queue */
    MONITOR_CONNECTING,
    MONITOR_READING,
    MONITOR_CLOSING,
};

enum monitor_answer {
    MONITOR_SYN_ACK, /* the handshake is left unfinished, so the application sees nothing */
    MONITOR_LINE,
    MONITOR_HTTP_STATUS,
    MONITOR_DATAGRAM, /* the request is one too */
};

struct monitor_target {
    struct destination destination;
    bool lacks_source; /* no Source address is on this host */
    bool lacks_route;  /* so -EADDRNOTAVAIL is not a passing shortage */
};

struct monitor_exchange {
    uint32_t port; /* 0: the backend's own */
    const char *request;
    size_t request_size;
    enum monitor_answer wants;
    uint32_t timeout;
    enum proxy_version proxy; /* of a header to send first */
};

struct monitor {
    struct loop *loop;
    void *owner;
    const struct monitor_handlers *handlers;
    struct timer timer;
    struct event *event;
    uint64_t began;
    enum monitor_stage stage;
    int fd;
    struct monitor_target target;
    struct monitor_exchange exchange; /* its `request` is the copy below */
    char *request;
    struct reply reply;
};

/* It is due soon; those that are made together are spread. */
struct monitor *monitor_new(struct loop *loop, const struct monitor_handlers *handlers, void *owner,
                            uint32_t interval);
/* Calls no handler. NULL does nothing. */
void monitor_free(struct monitor *monitor);

void monitor_due_in(struct monitor *monitor, uint32_t interval, uint32_t jitter_percent);
/* For an interval that has been shortened. */
void monitor_due_within(struct monitor *monitor, uint32_t interval);

/* Drops any exchange that is under way. */
void monitor_start(struct monitor *monitor, struct monitor_target target,
                   struct monitor_exchange exchange);
/* Ends the exchange under way, whether or not it has had a result. */
void monitor_finish(struct monitor *monitor);
/* The same, after giving it this result. */
void monitor_conclude(struct monitor *monitor, enum monitor_outcome outcome, const char *fault);
