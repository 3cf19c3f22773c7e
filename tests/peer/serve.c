/*
 * The server whose record judges the limits. A connection counts from accept() until this process
 * closes it or its kernel has ended it. Each event prints one line:
 *
 *   EVENT DETAIL NUMBER ID ADDRESS PORT MILLISECONDS OPEN PEAK ACCEPTED .
 *
 * EVENT is listen, accept, id, half-close or end. The DETAIL of an end is closed or aborted (by
 * request), intact (a stream), or an outcome_name(). NUMBER is the place in the order of arrival.
 * The dot lets a reader tell a line that is still being written. A line is written before the
 * greeting or the close that it stands for, so whoever has seen those finds it in the record.
 */
#include "peer.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <utlist.h>

#include "base/memory.h"
#include "stream.h"
#include "wire.h"

#define BACKLOG 4096
#define FEW_CONNECTIONS 64

struct connection {
    int fd;
    uint32_t events;
    uint64_t number;
    struct endpoint source;
    char id[LINE_SIZE];
    struct line line;
    struct stream *stream;
    bool keep;
    bool half_closed;
    bool aborted;
    struct connection *prev, *next;
};

struct server {
    const char *name;
    int listener;
    int signals;
    int ready; /* epoll: everything */
    int dead;  /* epoll: only connections that the kernel has ended */
    struct connection *connections;
    uint64_t open;
    uint64_t peak;
    uint64_t accepted;
};

static void record(const struct server *server, const struct connection *connection,
                   const char *event, const char *detail)
{
    printf("%s %s %" PRIu64 " %s %s %u %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " .\n", event,
           detail, connection->number, connection->id,
           address_text(&connection->source.address).text, ntohs(connection->source.port), now_ms(),
           server->open, server->peak, server->accepted);
    must(fflush(stdout), "writing the record");
}

static void watch(int epoll, int operation, int fd, uint32_t events, void *owner)
{
    struct epoll_event event = {.events = events, .data.ptr = owner};

    must(epoll_ctl(epoll, operation, fd, &event), "epoll_ctl");
}

static void await_events(const struct server *server, struct connection *connection,
                         uint32_t events)
{
    if (connection->events != events)
        watch(server->ready, EPOLL_CTL_MOD, connection->fd, events, connection);
    connection->events = events;
}

static void close_connection(const struct connection *connection)
{
    struct linger linger = {.l_onoff = connection->aborted};

    must(setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)), "SO_LINGER");
    close(connection->fd);
}

static void end(struct server *server, struct connection *connection, const char *how)
{
    server->open--;
    record(server, connection, "end", how);
    DL_DELETE(server->connections, connection);
    close_connection(connection);
    free(connection->stream);
    free(connection);
}

static struct stream *requested_stream(char *arguments)
{
    uint64_t up = strtoull(arguments, &arguments, 10);
    uint64_t down = strtoull(arguments, &arguments, 10);

    return stream_new(down, up, strtoul(arguments, NULL, 10) == FIRST_CLIENT);
}

/* This and the next two return how the connection ended, or NULL while it goes on. */
static const char *obey(const struct server *server, struct connection *connection)
{
    char *arguments = connection->line.text;
    const char *request = strsep(&arguments, " ");
    int error = 0;

    if (arguments && strcmp(request, "id") == 0) {
        snprintf(connection->id, sizeof(connection->id), "%s", arguments);
        record(server, connection, "id", "-");
    } else if (arguments && strcmp(request, "stream") == 0) {
        connection->stream = requested_stream(arguments);
        await_events(server, connection, EPOLLOUT);
    } else if (strcmp(request, "ping") == 0) {
        error = line_send(connection->fd, "pong");
    } else if (strcmp(request, "server-keep") == 0) {
        connection->keep = true;
    } else if (strcmp(request, "server-finish") == 0) {
        shutdown(connection->fd, SHUT_WR);
    } else if (strcmp(request, "server-close") == 0) {
        return "closed";
    } else if (strcmp(request, "server-reset") == 0) {
        connection->aborted = true;
        return "aborted";
    } else {
        error = -EBADMSG;
    }
    return error ? outcome_name(error) : NULL;
}

static const char *read_request(const struct server *server, struct connection *connection)
{
    int result = line_receive(connection->fd, &connection->line);

    if (result > 0)
        return obey(server, connection);
    if (result == -EAGAIN)
        return NULL;
    if (result == 0)
        result = socket_error(connection->fd);
    if (result < 0 || !connection->keep || connection->half_closed)
        return outcome_name(result);
    connection->half_closed = true;
    await_events(server, connection, 0);
    record(server, connection, "half-close", "-");
    return NULL;
}

static const char *move_stream(const struct server *server, struct connection *connection)
{
    int result = stream_step(connection->stream, connection->fd);

    if (result <= 0)
        return result ? outcome_name(result) : "intact";
    await_events(server, connection, result);
    return NULL;
}

static void advance(struct server *server, struct connection *connection)
{
    const char *how =
        connection->stream ? move_stream(server, connection) : read_request(server, connection);

    if (how)
        end(server, connection, how);
}

static void *next_event(int epoll, int timeout)
{
    struct epoll_event event;

    return epoll_wait(epoll, &event, 1, timeout) == 1 ? event.data.ptr : NULL;
}

static void admit(struct server *server)
{
    union socket_address source = {};
    socklen_t size = sizeof(source);
    int fd = must(accept4(server->listener, &source.any, &size, SOCK_NONBLOCK), "accept");
    struct connection *connection;

    /* The kernel ends a connection a moment before it tells epoll. This makes epoll look. */
    DL_FOREACH(server->open <= FEW_CONNECTIONS ? server->connections : NULL, connection) {
        watch(server->dead, EPOLL_CTL_MOD, connection->fd, 0, connection);
    }
    /* A reset that came before this connection must not count beside it. */
    while ((connection = next_event(server->dead, 0)))
        advance(server, connection);

    connection = must_calloc(1, sizeof(*connection));
    *connection = (struct connection){.fd = fd,
                                      .events = EPOLLIN,
                                      .number = ++server->accepted,
                                      .source = endpoint_from_socket(&source),
                                      .id = "-"};
    DL_APPEND(server->connections, connection);
    if (++server->open > server->peak)
        server->peak = server->open;
    record(server, connection, "accept", "-");
    watch(server->ready, EPOLL_CTL_ADD, fd, EPOLLIN, connection);
    watch(server->dead, EPOLL_CTL_ADD, fd, 0, connection);

    int error = line_send(fd, "%s", server->name);
    if (error)
        end(server, connection, outcome_name(error));
}

static void release_kept(struct server *server)
{
    struct signalfd_siginfo taken;
    struct connection *connection;
    struct connection *next;

    must((int)read(server->signals, &taken, sizeof(taken)), "signalfd");
    DL_FOREACH_SAFE(server->connections, connection, next) {
        if (connection->half_closed)
            end(server, connection, "closed");
    }
}

static int open_listener(const struct endpoint *endpoint, int defer_accept)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    int fd = must(socket(address.any.sa_family, SOCK_STREAM, 0), "socket");

    socket_enable(fd, SOL_SOCKET, SO_REUSEADDR);
    socket_enable(fd, IPPROTO_TCP, TCP_NODELAY);
    must(setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &defer_accept, sizeof(defer_accept)),
         "setsockopt");
    must(bind(fd, &address.any, size), "bind");
    must(listen(fd, BACKLOG), "listen");
    return fd;
}

static int open_signals(void)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    must(sigprocmask(SIG_BLOCK, &set, NULL), "sigprocmask");
    return must(signalfd(-1, &set, 0), "signalfd");
}

int run_serve(const struct options *options)
{
    struct server server = {.name = options->name,
                            .listener = open_listener(&options->endpoint, options->defer_accept),
                            .signals = open_signals(),
                            .ready = must(epoll_create1(0), "epoll"),
                            .dead = must(epoll_create1(0), "epoll")};

    /* Accepted sockets inherit it. */
    if (options->reset_if_killed)
        socket_abort(server.listener);
    watch(server.ready, EPOLL_CTL_ADD, server.listener, EPOLLIN, &server.listener);
    watch(server.ready, EPOLL_CTL_ADD, server.signals, EPOLLIN, &server.signals);
    record(&server, &(struct connection){.source = options->endpoint, .id = "-"}, "listen", "-");
    for (;;) {
        void *owner = next_event(server.ready, -1);

        if (owner == &server.listener)
            admit(&server);
        else if (owner == &server.signals)
            release_kept(&server);
        else if (owner)
            advance(&server, owner);
    }
}
