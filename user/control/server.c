#include "control/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "base/loop.h"
#include "base/memory.h"
#include "control/connection.h"
#include "control/events.h"

#define CHANGE_POLL_US 10000
#define IDLE_SECONDS_BEFORE_EVICTION 2
#define ACCEPT_PAUSE_MICROSECONDS 100000

struct client {
    struct control_server *server;
    struct control_connection connection;
    struct event *ready;
    time_t last_active;
    bool awaits_events;
    struct client *prev;
    struct client *next;
};

struct control_server {
    struct event_base *base;
    struct control_handlers handlers;
    int listener;
    int spare; /* given up for a client, so that status works when descriptors have run out */
    struct event *acceptable;
    struct event *pause_over;
    struct client *clients; /* the longest idle first */
    unsigned client_count;
    unsigned subscriber_count;
};

static time_t seconds_now(void)
{
    return (time_t)(clock_now() / 1000);
}

static void reserve_spare(struct control_server *server)
{
    if (server->spare < 0)
        server->spare = fcntl(server->listener, F_DUPFD_CLOEXEC, 0);
}

static bool is_subscriber(const struct client *client)
{
    return client->connection.state.subscribed;
}

static bool is_waiting(const struct client *client)
{
    return client_is_waiting(&client->connection.state);
}

static void drop_client(struct control_server *server, struct client *client)
{
    DL_DELETE(server->clients, client);
    server->client_count--;
    if (is_subscriber(client) && --server->subscriber_count == 0)
        server->handlers.ops->set_subscribed(server->handlers.ops->context, false);
    event_free(client->ready);
    control_connection_close(&client->connection);
    free(client);
    reserve_spare(server);
    event_add(server->acceptable, NULL);
}

static bool has_room_for_subscriber(const struct control_server *server)
{
    const struct client *client;
    unsigned present = 0;

    if (server->subscriber_count < CONTROL_SUBSCRIBERS_MAX)
        return true;
    DL_FOREACH(server->clients, client) {
        present += is_subscriber(client) && !control_connection_has_left(&client->connection);
    }
    return present < CONTROL_SUBSCRIBERS_MAX;
}

static void on_client_ready(evutil_socket_t, short, void *argument)
{
    struct client *client = argument;
    struct control_server *server = client->server;
    bool was_subscriber = is_subscriber(client);
    bool was_waiting = is_waiting(client);

    client->connection.state.may_subscribe = was_subscriber || has_room_for_subscriber(server);
    short wanted = control_connection_step(&client->connection, &server->handlers);

    if (!was_subscriber && is_subscriber(client) && server->subscriber_count++ == 0)
        server->handlers.ops->set_subscribed(server->handlers.ops->context, true);
    client->awaits_events = wanted == EV_TIMEOUT;
    /* A waiting client counts as idle, so that those of a hung reload can be evicted. */
    if (!was_waiting || !is_waiting(client)) {
        client->last_active = seconds_now();
        DL_DELETE(server->clients, client);
        DL_APPEND(server->clients, client);
    }

    const struct timeval look_again = client->connection.state.awaited_change
                                          ? (struct timeval){.tv_usec = CHANGE_POLL_US}
                                          : (struct timeval){.tv_sec = 1};

    if (!wanted ||
        event_assign(client->ready, server->base, client->connection.fd,
                     (short)(wanted & ~EV_TIMEOUT), on_client_ready, client) < 0 ||
        event_add(client->ready, client->awaits_events ? &look_again : NULL) < 0)
        drop_client(server, client);
}

static void add_client(struct control_server *server, int fd)
{
    struct client *client = must_calloc(1, sizeof(*client));

    client->server = server;
    control_connection_open(&client->connection, fd);
    client->last_active = seconds_now();
    client->ready = must_exist(event_new(server->base, fd, EV_READ, on_client_ready, client));
    DL_APPEND(server->clients, client);
    server->client_count++;
    if (event_add(client->ready, NULL) < 0)
        drop_client(server, client);
}

static int accept_client(struct control_server *server)
{
    if (server->client_count == CONTROL_CLIENTS_MAX)
        return -EMFILE;
    int fd = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0)
        return -errno;
    add_client(server, fd);
    return 0;
}

/* New clients wait in the listen backlog meanwhile. Idle clients must not lock the operator out. */
static void make_room(struct control_server *server)
{
    struct client *idlest = server->clients;

    while (idlest && is_subscriber(idlest))
        idlest = idlest->next;
    if (idlest && seconds_now() - idlest->last_active >= IDLE_SECONDS_BEFORE_EVICTION) {
        drop_client(server, idlest);
        return;
    }
    event_del(server->acceptable);
    event_add(server->pause_over, &(struct timeval){.tv_usec = ACCEPT_PAUSE_MICROSECONDS});
}

static void on_acceptable(evutil_socket_t, short, void *argument)
{
    struct control_server *server = argument;
    int result = accept_client(server);

    if ((result == -EMFILE || result == -ENFILE) && server->spare >= 0) {
        close(server->spare);
        server->spare = -1;
        result = accept_client(server);
    }
    reserve_spare(server);
    if (result < 0 && result != -EAGAIN && result != -ECONNABORTED)
        make_room(server);
}

static void on_pause_over(evutil_socket_t, short, void *argument)
{
    struct control_server *server = argument;

    event_add(server->acceptable, NULL);
}

struct control_server *control_server_open(struct event_base *base, int listener,
                                           const struct control_handlers *handlers)
{
    struct control_server *server = must_calloc(1, sizeof(*server));

    *server = (struct control_server){
        .base = base, .handlers = *handlers, .listener = listener, .spare = -1};
    reserve_spare(server);
    server->acceptable =
        must_exist(event_new(base, listener, EV_READ | EV_PERSIST, on_acceptable, server));
    server->pause_over = must_exist(evtimer_new(base, on_pause_over, server));
    event_add(server->acceptable, NULL);
    return server;
}

void control_server_close(struct control_server *server)
{
    if (!server)
        return;
    while (server->clients)
        drop_client(server, server->clients);
    event_free(server->acceptable);
    event_free(server->pause_over);
    close_indirect(&server->spare);
    free(server);
}

void control_server_on_reloaded(struct control_server *server)
{
    struct client *client;

    DL_FOREACH(server->clients, client) {
        if (is_waiting(client))
            event_active(client->ready, EV_TIMEOUT, 0);
    }
}

/* If `line` is NULL, reports `lost` dropped events instead. */
static void broadcast(struct control_server *server, const char *line, uint64_t lost)
{
    struct client *client;

    DL_FOREACH(server->clients, client) {
        if (!is_subscriber(client))
            continue;
        if (line)
            control_connection_publish(&client->connection, line);
        else
            client->connection.lost += lost;
        if (client->awaits_events)
            event_active(client->ready, EV_TIMEOUT, 0);
    }
}

void control_server_publish(struct control_server *server, const struct event_record *record)
{
    if (!server->subscriber_count)
        return;
    json_auto_t *event = event_describe(record);
    AUTO_FREE char *line = json_dumps(event, JSON_COMPACT);

    broadcast(server, line, 1);
}

void control_server_publish_gap(struct control_server *server, uint64_t lost)
{
    broadcast(server, NULL, lost);
}
