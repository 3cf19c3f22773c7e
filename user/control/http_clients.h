/*
 * Bounds what the clients of an evhttp can cost, which libevent 2.1 does not: their number, the
 * time and the input of each, and the unsent output of all. At a bound the oldest client gives way,
 * so slow ones lock nobody out.
 */
#pragma once

#include <event2/event.h>
#include <event2/http.h>

#define HTTP_CLIENTS_MAX 64
#define HTTP_SECONDS_MAX 10
#define HTTP_HEADER_MAX 8192
#define HTTP_UNSENT_MAX ((size_t)32 << 20)

struct http_clients;

/* The server takes ownership of the listener. */
struct http_clients *http_clients_open(struct event_base *base, struct evhttp *server,
                                       int listener);
/* Call it before evhttp_free(). */
void http_clients_close(struct http_clients *clients);

/* Stops reading from the client, and makes room for its reply. */
void http_clients_begin_reply(struct http_clients *clients, struct evhttp_connection *connection,
                              size_t size);
