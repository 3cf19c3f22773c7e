/*
 * Everything that operators use: the control socket, HTTP and the log. It runs on the control
 * thread.
 */
#pragma once

#include <event2/event.h>

#include "control/ops.h"

/* Listening sockets, or -1. */
struct control_sockets {
    int control;
    int http;
};

struct control;

/*
 * Takes ownership of the `inherited` sockets of a daemon that is being replaced, and opens what
 * else the configuration needs. It accepts nobody before `base` runs, and until then the other
 * daemon may still carry on. Logs why and returns NULL on failure.
 */
struct control *control_open(struct event_base *base, const struct control_ops *ops,
                             struct control_sockets inherited);
/* `replaced`: another daemon has the sockets, so the control socket's file stays. */
void control_close(struct control *control, bool replaced);
/* The caller must not close them. */
struct control_sockets control_sockets(const struct control *control);

/* As the reload command, with the messages going to the log. */
void control_reload(struct control *control);
/* Logs it if it is for the log, and sends it to the subscribers. */
void control_publish(struct control *control, const struct event_record *record);
/* The control thread fell behind, and `dropped` events were lost. */
void control_publish_gap(struct control *control, uint64_t dropped);
