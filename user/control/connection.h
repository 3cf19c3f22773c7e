/*
 * One connection to the control socket. It holds at most one line's worth of input and one reply,
 * and reads no more until the reply has gone, so a client that does not read costs a bounded
 * amount. Once it has subscribed it reads nothing, and holds a bounded backlog of events.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "control/request.h"

#define CONTROL_BACKLOG_MAX ((size_t)256 * 1024)

struct control_connection {
    int fd;
    char input[CONTROL_LINE_MAX];
    size_t input_size;
    bool input_ended;
    struct evbuffer *output;
    struct client_state state;
    uint64_t lost; /* events dropped; the client is told once its backlog has drained */
};

/* Takes ownership of `fd`, which does not block. */
void control_connection_open(struct control_connection *connection, int fd);
/* Sends what the socket takes at once. */
void control_connection_close(struct control_connection *connection);

/*
 * Answers at most one request. Returns EV_READ or EV_WRITE to wait for, 0 at the end, or EV_TIMEOUT
 * for a subscriber with nothing to send or a client that awaits a reload or etcd: the next step
 * finds out whether it has left.
 */
short control_connection_step(struct control_connection *connection,
                              const struct control_handlers *handlers);

/* `line` comes without its newline. */
void control_connection_publish(struct control_connection *connection, const char *line);
/* True if the client has closed, but not if it has only shut down its sending side. */
bool control_connection_has_left(const struct control_connection *connection);
