#include "control/http_clients.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/memory.h"

#define ACCEPT_PAUSE_MICROSECONDS 100000
#define INPUT_MAX ((size_t)4 * HTTP_HEADER_MAX)

struct client {
    struct http_clients *all;
    struct evhttp_connection *connection;
    struct event *deadline;
    size_t received;
    size_t reply_size;
    struct client *prev;
    struct client *next;
};

struct http_clients {
    struct event_base *base;
    struct evconnlistener *listener;
    struct bufferevent *newcomer; /* accepted, but not yet in the list; we hold a reference */
    struct event *resume;
    struct client *list; /* the oldest first */
    unsigned count;
    struct http_clients *next;
};

static struct bufferevent *stream_of(const struct client *client)
{
    return evhttp_connection_get_bufferevent(client->connection);
}

static void on_input(struct evbuffer *, const struct evbuffer_cb_info *change, void *argument)
{
    struct client *client = argument;

    client->received += change->n_added;
    if (client->received > INPUT_MAX)
        event_active(client->deadline, EV_TIMEOUT, 0);
}

static void on_close(struct evhttp_connection *connection, void *argument)
{
    struct client *client = argument;

    evhttp_connection_set_closecb(connection, NULL, NULL);
    evbuffer_remove_cb(bufferevent_get_input(stream_of(client)), on_input, client);
    DL_DELETE(client->all->list, client);
    client->all->count--;
    event_free(client->deadline);
    free(client);
}

/* With a reset, so that the kernel does not keep the unsent output either. */
static void evict(struct client *client)
{
    struct evhttp_connection *connection = client->connection;

    setsockopt(bufferevent_getfd(stream_of(client)), SOL_SOCKET, SO_LINGER,
               &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    on_close(connection, client);
    evhttp_connection_free(connection);
}

static void on_deadline(evutil_socket_t, short, void *argument)
{
    evict(argument);
}

static void watch(struct http_clients *clients, struct evhttp_connection *connection)
{
    struct client *client = must_calloc(1, sizeof(*client));

    if (clients->count == HTTP_CLIENTS_MAX)
        evict(clients->list);
    client->all = clients;
    client->connection = connection;
    client->deadline = must_exist(evtimer_new(clients->base, on_deadline, client));
    evtimer_add(client->deadline, &(struct timeval){.tv_sec = HTTP_SECONDS_MAX});
    evbuffer_add_cb(bufferevent_get_input(stream_of(client)), on_input, client);
    evhttp_connection_set_closecb(connection, on_close, client);
    DL_APPEND(clients->list, client);
    clients->count++;
}

/* evhttp announces no new connection, but makes it the argument of its stream's callbacks. */
static void take_newcomer(struct http_clients *clients)
{
    void *connection;

    if (!clients->newcomer)
        return;
    bufferevent_getcb(clients->newcomer, NULL, NULL, NULL, &connection);
    bufferevent_decref(clients->newcomer);
    clients->newcomer = NULL;
    if (connection)
        watch(clients, connection);
}

static void on_resume(evutil_socket_t, short, void *argument)
{
    struct http_clients *clients = argument;

    take_newcomer(clients);
    evconnlistener_enable(clients->listener);
}

/* One client is accepted in each turn of the loop, so a crowd cannot push out one that is ready. */
static struct bufferevent *on_accept(struct event_base *base, void *argument)
{
    struct http_clients *clients = argument;

    take_newcomer(clients);
    clients->newcomer = must_exist(bufferevent_socket_new(base, -1, 0));
    bufferevent_incref(clients->newcomer);
    evconnlistener_disable(clients->listener);
    event_active(clients->resume, EV_TIMEOUT, 0);
    return clients->newcomer;
}

/* The listener's own argument is evhttp's. A process has at most two servers, and those briefly. */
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

    clients->base = base;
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

    take_newcomer(clients);
    DL_FOREACH_SAFE(clients->list, client, next) {
        evict(client);
    }
    LL_DELETE(every_server, clients);
    event_free(clients->resume);
    free(clients);
}

void http_clients_begin_reply(struct http_clients *clients, struct evhttp_connection *connection,
                              size_t size)
{
    size_t held = size;
    struct client *client;
    struct client *next;

    bufferevent_disable(evhttp_connection_get_bufferevent(connection), EV_READ);
    DL_FOREACH(clients->list, client) {
        held += client->reply_size;
    }
    DL_FOREACH_SAFE(clients->list, client, next) {
        if (client->connection == connection) {
            client->reply_size = size;
        } else if (held > HTTP_UNSENT_MAX && client->reply_size) {
            held -= client->reply_size;
            evict(client);
        }
    }
}
