#include "control/http_clients.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/memory.h"

#define ACCEPT_PAUSE_MICROSECONDS 100000
#define INPUT_MAX ((size_t)4 * HTTP_HEADER_MAX)

/*
 * evhttp shows a connection only once its request is complete. So a client is known by the
 * bufferevent that we make for it, of which evhttp holds one reference and we hold another.
 */
struct client {
    struct http_clients *all;
    struct bufferevent *stream;
    struct event *deadline;
    size_t received;
    size_t reply_size;
    struct client *prev;
    struct client *next;
};

struct http_clients {
    struct evconnlistener *listener;
    struct event *resume; /* closes what evhttp has finished with, and accepts again */
    struct client *list;  /* the oldest first */
    unsigned count;
    struct http_clients *next;
};

static void forget(struct http_clients *clients, struct client *client)
{
    DL_DELETE(clients->list, client);
    clients->count--;
    event_free(client->deadline);
    free(client);
}

/* If evhttp has let go, ours is the last reference, and dropping it closes the socket. */
static bool close_if_finished(struct http_clients *clients, struct client *client)
{
    bool finished = bufferevent_decref(client->stream);

    if (finished)
        forget(clients, client);
    else
        bufferevent_incref(client->stream);
    return finished;
}

static void close_finished(struct http_clients *clients)
{
    struct client *client;
    struct client *next;

    DL_FOREACH_SAFE(clients->list, client, next) {
        close_if_finished(clients, client);
    }
}

static void on_input(struct evbuffer *, const struct evbuffer_cb_info *change, void *argument)
{
    struct client *client = argument;

    client->received += change->n_added;
    if (client->received > INPUT_MAX)
        event_active(client->deadline, EV_TIMEOUT, 0);
}

/* With a reset, so that the kernel does not keep the unsent output either. */
static void evict(struct http_clients *clients, struct client *client)
{
    if (close_if_finished(clients, client))
        return;
    setsockopt(bufferevent_getfd(client->stream), SOL_SOCKET, SO_LINGER,
               &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    evbuffer_remove_cb(bufferevent_get_input(client->stream), on_input, client);
    /* As after any error on the socket, evhttp lets go. */
    bufferevent_trigger_event(client->stream, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
    bufferevent_decref(client->stream);
    forget(clients, client);
}

static void on_deadline(evutil_socket_t, short, void *argument)
{
    struct client *client = argument;

    evict(client->all, client);
}

static void on_resume(evutil_socket_t, short, void *argument)
{
    struct http_clients *clients = argument;

    close_finished(clients);
    evconnlistener_enable(clients->listener);
}

/* evhttp lets go only after this returns, so the socket is closed later in the turn. */
static void on_close(struct evhttp_connection *connection, void *argument)
{
    struct http_clients *clients = argument;
    struct client *client;

    DL_SEARCH_SCALAR(clients->list, client, stream, evhttp_connection_get_bufferevent(connection));
    if (client)
        client->reply_size = 0;
    event_active(clients->resume, EV_TIMEOUT, 0);
}

/* One client is accepted in each turn of the loop, so a crowd cannot push out one that is ready. */
static struct bufferevent *on_accept(struct event_base *base, void *argument)
{
    struct http_clients *clients = argument;
    struct client *client = must_calloc(1, sizeof(*client));

    close_finished(clients);
    if (clients->count == HTTP_CLIENTS_MAX)
        evict(clients, clients->list);
    client->all = clients;
    client->stream = must_exist(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_incref(client->stream);
    evbuffer_add_cb(bufferevent_get_input(client->stream), on_input, client);
    client->deadline = must_exist(evtimer_new(base, on_deadline, client));
    evtimer_add(client->deadline, &(struct timeval){.tv_sec = HTTP_SECONDS_MAX});
    DL_APPEND(clients->list, client);
    clients->count++;
    evconnlistener_disable(clients->listener);
    event_active(clients->resume, EV_TIMEOUT, 0);
    return client->stream;
}

/* The error callback gets no argument of ours. A process has at most two servers, briefly. */
static struct http_clients *every_server;

static void on_accept_error(struct evconnlistener *listener, void *)
{
    struct http_clients *clients;

    LL_SEARCH_SCALAR(every_server, clients, listener, listener);
    evconnlistener_disable(listener);
    if (clients)
        evtimer_add(clients->resume, &(struct timeval){.tv_usec = ACCEPT_PAUSE_MICROSECONDS});
}

struct http_clients *http_clients_open(struct event_base *base, struct evhttp *server, int listener)
{
    struct http_clients *clients = must_calloc(1, sizeof(*clients));

    clients->resume = must_exist(evtimer_new(base, on_resume, clients));
    clients->listener = must_exist(evconnlistener_new(
        base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, listener));
    evconnlistener_set_error_cb(clients->listener, on_accept_error);
    must_exist(evhttp_bind_listener(server, clients->listener));
    evhttp_set_bevcb(server, on_accept, clients);
    evhttp_set_max_headers_size(server, HTTP_HEADER_MAX);
    evhttp_set_max_body_size(server, 0);
    LL_PREPEND(every_server, clients);
    return clients;
}

void http_clients_close(struct http_clients *clients)
{
    struct client *client;
    struct client *next;

    DL_FOREACH_SAFE(clients->list, client, next) {
        evict(clients, client);
    }
    LL_DELETE(every_server, clients);
    event_free(clients->resume);
    free(clients);
}

void http_clients_begin_reply(struct http_clients *clients, struct evhttp_connection *connection,
                              size_t size)
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(connection);
    size_t held = size;
    struct client *client;
    struct client *next;

    bufferevent_disable(stream, EV_READ);
    evhttp_connection_set_closecb(connection, on_close, clients);
    DL_FOREACH(clients->list, client) {
        held += client->reply_size;
    }
    DL_FOREACH_SAFE(clients->list, client, next) {
        if (client->stream == stream) {
            client->reply_size = size;
        } else if (held > HTTP_UNSENT_MAX && client->reply_size) {
            held -= client->reply_size;
            evict(clients, client);
        }
    }
}
