/* The read-only HTTP server. */
#pragma once

#include <event2/event.h>

#include "control/ops.h"

/*
 * Returns a listening socket, or -errno. `predecessor` is the one that it will replace, or -1;
 * their addresses may overlap.
 */
int http_listen(const struct endpoint *endpoint, int predecessor);
bool http_listens_on(int listener, const struct endpoint *endpoint);

struct http;

/* Takes ownership of the listener. */
struct http *http_open(struct event_base *base, const struct control_ops *ops, int listener);
void http_close(struct http *http);
