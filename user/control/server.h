/* The clients of the control socket: one JSON object a line in each direction. */
#pragma once

#include <event2/event.h>

#include "control/commands.h"

#define CONTROL_CLIENTS_MAX 64
#define CONTROL_SUBSCRIBERS_MAX 32

struct control_server;

/* The listener stays the caller's. */
struct control_server *control_server_open(struct event_base *base, int listener,
                                           const struct control_handlers *handlers);
void control_server_close(struct control_server *server);

/* Runs the requests that await a reload again. */
void control_server_on_reloaded(struct control_server *server);
void control_server_publish(struct control_server *server, const struct event_record *record);
void control_server_publish_gap(struct control_server *server, uint64_t lost);
