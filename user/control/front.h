/* All that faces operators: the control socket, HTTP and the log. It runs on the control thread. */
#pragma once

#include <event2/event.h>

#include "control/remote.h"

/* Listening sockets, or -1. */
struct front_sockets {
    int control;
    int http;
};

struct front;

/*
 * Takes over the `inherited` sockets of a daemon that is being replaced, and opens what else the
 * configuration needs. It accepts nobody before `base` runs, and until then the other daemon may
 * still carry on. Logs why and returns NULL on failure.
 */
struct front *front_open(struct event_base *base, struct remote *remote,
                         struct front_sockets inherited);
/* `replaced`: another daemon has the sockets, so the control socket's file stays. */
void front_close(struct front *front, bool replaced);
/* They stay the front's. */
struct front_sockets front_sockets(const struct front *front);

/* As the reload command, with the messages going to the log. */
void front_reload(struct front *front);
/* Logs it if it is for the log, and sends it to the subscribers. */
void front_publish(struct front *front, const struct event_record *record);
/* The control thread fell behind, and so many happenings were dropped. */
void front_publish_gap(struct front *front, uint64_t dropped);
