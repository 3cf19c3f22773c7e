#include "control/http.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"
#include "control/http_clients.h"
#include "control/pages.h"

#define EVERY_METHOD UINT16_MAX

struct http {
    struct page_cache pages;
    struct evhttp *server;
    struct http_clients *clients;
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
    int error = socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);

    if (!error)
        error = socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1);
    if (!error && family == AF_INET6)
        error = socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (!error)
        error = bind_beside(fd, predecessor, &wanted);
    if (error)
        close(fd);
    return error ? error : fd;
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
    struct page page = page_cache_fetch(&http->pages, path ? path : "",
                                        evhttp_find_header(&query, "service"), body);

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

    http_clients_begin_reply(http->clients, evhttp_request_get_connection(request), size);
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
    http->clients = http_clients_open(base, http->server, listener);
    evhttp_set_allowed_methods(http->server, EVERY_METHOD);
    evhttp_set_gencb(http->server, on_request, http);
    return http;
}

void http_close(struct http *http)
{
    if (!http)
        return;
    http_clients_close(http->clients);
    evhttp_free(http->server);
    page_cache_clear(&http->pages);
    free(http);
}
