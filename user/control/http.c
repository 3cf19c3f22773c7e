/*
 * libevent 2.1 does not bound what clients can cost, so this does: their number, the time and the
 * input of each, and the unsent output of all. At a bound the oldest client gives way, so slow ones
 * lock nobody out.
 */
#include "control/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "base/memory.h"
#include "base/socket.h"
#include "control/pages.h"

#define HTTP_CLIENTS_MAX 64
#define HTTP_SECONDS_MAX 10
#define HTTP_HEADER_MAX 8192
#define HTTP_UNSENT_MAX ((size_t)32 << 20)
#define EVERY_METHOD UINT16_MAX
#define ACCEPT_PAUSE_MICROSECONDS 100000
#define INPUT_MAX ((size_t)4 * HTTP_HEADER_MAX)

/*
 * evhttp shows a connection only once its request is complete. So a client is known by the
 * bufferevent that we make for it, of which evhttp holds one reference and we hold another.
 */
struct client {
    struct http *http;
    struct bufferevent *stream;
    struct event *deadline;
    size_t received;
    size_t reply_size;
    struct client *prev;
    struct client *next;
};

struct http {
    struct page_cache pages;
    struct evhttp *server;
    struct evconnlistener *listener;
    struct event *resume;   /* closes what evhttp has finished with, and accepts again */
    struct client *clients; /* the oldest first */
    unsigned client_count;
    struct http *next;
};

static struct endpoint bound_to(int listener)
{
    union socket_address address = {};
    socklen_t size = sizeof(address);

    if (getsockname(listener, &address.any, &size) < 0)
        return (struct endpoint){};
    return endpoint_from_socket(&address);
}

/* On a host without IPv6, "every address" is every IPv4 address. */
static struct endpoint bindable(const struct endpoint *endpoint)
{
    AUTO_CLOSE int trial = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct endpoint result = *endpoint;

    if (trial < 0 && errno == EAFNOSUPPORT && address_is_any(&endpoint->address))
        result.address = address_from_ipv4(0);
    return result;
}

bool http_listens_on(int listener, const struct endpoint *endpoint)
{
    struct endpoint bound = bound_to(listener);
    struct endpoint wanted = bindable(endpoint);

    return endpoint_equal(&bound, &wanted);
}

static void share_port(int fd, int predecessor, bool shared)
{
    socket_set(fd, SOL_SOCKET, SO_REUSEPORT, shared);
    socket_set(predecessor, SOL_SOCKET, SO_REUSEPORT, shared);
}

/* SO_REUSEPORT is on only during the bind, so that a clash with another program still fails. */
static int bind_beside(int fd, int predecessor, const struct endpoint *endpoint)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);

    share_port(fd, predecessor, bound_to(predecessor).port == endpoint->port);
    int error = bind(fd, &address.any, size) || listen(fd, SOMAXCONN) ? -errno : 0;

    share_port(fd, predecessor, false);
    return error;
}

int http_listen(const struct endpoint *endpoint, int predecessor)
{
    struct endpoint wanted = bindable(endpoint);
    int family = address_family(&wanted.address);
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    int error =
        socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) ?: socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1);

    if (!error && family == AF_INET6)
        error = socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (!error)
        error = bind_beside(fd, predecessor, &wanted);
    if (error)
        close(fd);
    return error ?: fd;
}

static void forget(struct http *http, struct client *client)
{
    DL_DELETE(http->clients, client);
    http->client_count--;
    event_free(client->deadline);
    free(client);
}

/* If evhttp has let go, ours is the last reference, and dropping it closes the socket. */
static bool close_if_finished(struct http *http, struct client *client)
{
    bool finished = bufferevent_decref(client->stream);

    if (finished)
        forget(http, client);
    else
        bufferevent_incref(client->stream);
    return finished;
}

static void close_finished(struct http *http)
{
    struct client *client;
    struct client *next;

    DL_FOREACH_SAFE(http->clients, client, next) {
        close_if_finished(http, client);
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
static void evict(struct http *http, struct client *client)
{
    if (close_if_finished(http, client))
        return;
    setsockopt(bufferevent_getfd(client->stream), SOL_SOCKET, SO_LINGER,
               &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    evbuffer_remove_cb(bufferevent_get_input(client->stream), on_input, client);
    /* As after any error on the socket, evhttp lets go. */
    bufferevent_trigger_event(client->stream, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
    bufferevent_decref(client->stream);
    forget(http, client);
}

static void on_deadline(evutil_socket_t, short, void *argument)
{
    struct client *client = argument;

    evict(client->http, client);
}

static void on_resume(evutil_socket_t, short, void *argument)
{
    struct http *http = argument;

    close_finished(http);
    evconnlistener_enable(http->listener);
}

/* evhttp lets go only after this returns, so the socket is closed later in the turn. */
static void on_close(struct evhttp_connection *connection, void *argument)
{
    struct http *http = argument;
    struct client *client;

    DL_SEARCH_SCALAR(http->clients, client, stream, evhttp_connection_get_bufferevent(connection));
    if (client)
        client->reply_size = 0;
    event_active(http->resume, EV_TIMEOUT, 0);
}

/* One client is accepted in each turn of the loop, so a crowd cannot push out one that is ready. */
static struct bufferevent *on_accept(struct event_base *base, void *argument)
{
    struct http *http = argument;
    struct client *client = must_calloc(1, sizeof(*client));

    close_finished(http);
    if (http->client_count == HTTP_CLIENTS_MAX)
        evict(http, http->clients);
    client->http = http;
    client->stream = must_exist(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_incref(client->stream);
    evbuffer_add_cb(bufferevent_get_input(client->stream), on_input, client);
    client->deadline = must_exist(evtimer_new(base, on_deadline, client));
    evtimer_add(client->deadline, &(struct timeval){.tv_sec = HTTP_SECONDS_MAX});
    DL_APPEND(http->clients, client);
    http->client_count++;
    evconnlistener_disable(http->listener);
    event_active(http->resume, EV_TIMEOUT, 0);
    return client->stream;
}

/* The error callback gets no argument of ours. A process has at most two servers, briefly. */
static struct http *every_server;

static void on_accept_error(struct evconnlistener *listener, void *)
{
    struct http *http;

    LL_SEARCH_SCALAR(every_server, http, listener, listener);
    evconnlistener_disable(listener);
    if (http)
        evtimer_add(http->resume, &(struct timeval){.tv_usec = ACCEPT_PAUSE_MICROSECONDS});
}

/* Stops reading from the client, and makes room for its reply. */
static void begin_reply(struct http *http, struct evhttp_connection *connection, size_t size)
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(connection);
    size_t held = size;
    struct client *client;
    struct client *next;

    bufferevent_disable(stream, EV_READ);
    evhttp_connection_set_closecb(connection, on_close, http);
    DL_FOREACH(http->clients, client) {
        held += client->reply_size;
    }
    DL_FOREACH_SAFE(http->clients, client, next) {
        if (client->stream == stream) {
            client->reply_size = size;
        } else if (held > HTTP_UNSENT_MAX && client->reply_size) {
            held -= client->reply_size;
            evict(http, client);
        }
    }
}

static struct page refuse(int code, const char *why, struct evbuffer *body)
{
    evbuffer_add_printf(body, "%s\n", why);
    return (struct page){code, PLAIN_TEXT};
}

static struct page answer(struct http *http, struct evhttp_request *request, struct evbuffer *body)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    struct evkeyvalq query;

    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET, HEAD");
        return refuse(HTTP_BADMETHOD, "this server is read-only", body);
    }
    const char *path = evhttp_uri_get_path(uri);

    if (evhttp_parse_query_str(evhttp_uri_get_query(uri), &query) < 0)
        return refuse(HTTP_BADREQUEST, "the query is malformed", body);
    struct page page =
        page_cache_fetch(&http->pages, path ?: "", evhttp_find_header(&query, "service"), body);

    evhttp_clear_headers(&query);
    return page;
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http *http = argument;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    struct page page = answer(http, request, body);
    size_t size = evbuffer_get_length(body);
    AUTO_FREE char *length = must_format("%zu", size);

    begin_reply(http, evhttp_request_get_connection(request), size);
    evhttp_add_header(headers, "Content-Type", page.content_type);
    evhttp_add_header(headers, "Content-Length", length);
    evhttp_add_header(headers, "Cache-Control", "no-store");
    /* Otherwise evhttp would promise keep-alive to an HTTP/1.0 client that asks for it. */
    evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
    evhttp_add_header(headers, "Connection", "close");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(body, size);
    evhttp_send_reply(request, page.code, NULL, NULL);
}

struct http *http_open(struct event_base *base, const struct control_ops *ops, int listener)
{
    struct http *http = must_calloc(1, sizeof(*http));

    http->pages = (struct page_cache){.base = base, .ops = ops};
    http->server = must_exist(evhttp_new(base));
    http->resume = must_exist(evtimer_new(base, on_resume, http));
    http->listener = must_exist(evconnlistener_new(
        base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, listener));
    evconnlistener_set_error_cb(http->listener, on_accept_error);
    must_exist(evhttp_bind_listener(http->server, http->listener));
    evhttp_set_bevcb(http->server, on_accept, http);
    evhttp_set_max_headers_size(http->server, HTTP_HEADER_MAX);
    evhttp_set_max_body_size(http->server, 0);
    evhttp_set_allowed_methods(http->server, EVERY_METHOD);
    evhttp_set_gencb(http->server, on_request, http);
    LL_PREPEND(every_server, http);
    return http;
}

void http_close(struct http *http)
{
    while (http->clients)
        evict(http, http->clients);
    LL_DELETE(every_server, http);
    event_free(http->resume);
    evhttp_free(http->server);
    page_cache_clear(&http->pages);
    free(http);
}
