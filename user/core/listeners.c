#include "core/listeners.h"

#include <event2/event.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/socket.h"
#include "core/arrival.h"
#include "core/sweep.h"
#include "core/udp_session.h"
#include "datapath/datapath.h"
#include "relay/listener.h"

/* A large batch moves its clients through each stage together, while other CPUs wait for them. */
#define FEW_ACCEPTS 8
#define ACCEPTS_AT_CLOSE 65536
#define PAUSE_MS 100
#define SOCKET_COST_US 20

static struct listener *bound_to(const struct listeners *listeners, const struct endpoint *endpoint)
{
    struct listener *listener;

    HASH_FIND(hh, listeners->by_endpoint, endpoint, sizeof(*endpoint), listener);
    return listener;
}

static struct endpoint wildcard_of(const struct endpoint *endpoint)
{
    return (struct endpoint){.address = address_is_ipv4(&endpoint->address) ? address_from_ipv4(0)
                                                                            : (struct address){{}},
                             .port = endpoint->port,
                             .udp = endpoint->udp};
}

struct listener *listeners_find(const struct listeners *listeners, const struct endpoint *local)
{
    struct listener *listener = bound_to(listeners, local);
    struct endpoint wildcard = wildcard_of(local);

    return listener ?: bound_to(listeners, &wildcard);
}

struct listener *listeners_find_for(const struct listeners *listeners, const struct tuple *client)
{
    return listeners_find(listeners, &(struct endpoint){client->local, client->local_port,
                                                        client->protocol == IPPROTO_UDP});
}

/* Returns 0, or why it stopped early. */
static int accept_some(const struct listener *listener, int most)
{
    for (int accepts = 0; accepts < most; accepts++) {
        struct tuple client;
        int accepted = listener_accept(listener->socket.fd, &listener->socket.endpoint, &client);

        if (accepted >= 0)
            arrival_on_accept(listener, listener->all->relays, accepted, &client);
        else if (accepted != -ECONNABORTED)
            return accepted;
    }
    return 0;
}

static void on_resume(struct timer *timer)
{
    event_add(CONTAINER_OF(timer, struct listener, resume)->event, NULL);
}

static void on_acceptable(evutil_socket_t, short, void *context)
{
    struct listener *listener = context;
    struct services *services = listener->all->services;

    datapath_wake_for(services->datapath, WAKE_NEVER);

    /* Busy relays make turns long, and newcomers must keep their share of one. */
    int error = accept_some(listener, MAX(FEW_ACCEPTS, listener->all->relays->latest_events / 2));

    /* The socket stays readable, so trying again at once would spin. */
    if (error && error != -EAGAIN) {
        event_del(listener->event);
        timer_set(services->loop, &listener->resume, clock_now() + PAUSE_MS);
    }
}

static void on_datagrams(evutil_socket_t, short, void *context)
{
    struct listener *listener = context;

    datapath_wake_for(listener->all->services->datapath, WAKE_NEVER);
    sessions_on_readable(listener);
}

static void accept_the_rest(const struct listener *listener)
{
    if (listener->socket.listening)
        accept_some(listener, ACCEPTS_AT_CLOSE);
}

static void let_sessions_leave(const struct listener *listener)
{
    sweep_request(listener->all->services->sweep, SWEEP_RETIME);
}

/* Here the protocols part. From its first event on, a ticket's phase tells which it has. */
static const struct protocol {
    int (*bind)(const struct endpoint *endpoint, bool beside);
    event_callback_fn on_readable;
    void (*before_close)(const struct listener *listener);
} protocols[POOL_KINDS] = {
    [POOL_TCP] = {listener_bind, on_acceptable, accept_the_rest},
    [POOL_UDP] = {udp_bind, on_datagrams, let_sessions_leave},
};

static const struct protocol *protocol_of(const struct endpoint *endpoint)
{
    return &protocols[endpoint->udp ? POOL_UDP : POOL_TCP];
}

static struct listener *add(struct listeners *listeners, struct gate_socket socket)
{
    struct listener *listener = must_calloc(1, sizeof(*listener));

    *listener = (struct listener){.socket = socket, .all = listeners, .resume.fire = on_resume};
    HASH_ADD(hh, listeners->by_endpoint, socket.endpoint, sizeof(socket.endpoint), listener);
    listeners->services->loop->descriptors_used++;
    return listener;
}

void listeners_inherit(struct listeners *listeners, struct gate_socket socket)
{
    socket.listening = true;
    add(listeners, socket)->service =
        listeners->services->by_index[socket.state.service % SERVICES_MAX];
}

static void drop(struct listener *listener)
{
    struct listeners *listeners = listener->all;

    HASH_DEL(listeners->by_endpoint, listener);
    timer_set(listeners->services->loop, &listener->resume, NEVER);
    if (listener->event)
        event_free(listener->event);
    close(listener->socket.fd);
    listeners->services->loop->descriptors_used--;
    free(listener);
}

/* A wildcard that gives way to single addresses, or the reverse, overlaps them for a moment. */
static bool make_room_beside(const struct listeners *listeners, const struct endpoint *endpoint)
{
    struct endpoint wildcard = wildcard_of(endpoint);
    bool overlaps = false;

    for (const struct listener *other = listeners->by_endpoint; other; other = other->hh.next) {
        struct endpoint others_wildcard = wildcard_of(&other->socket.endpoint);

        if (other->socket.endpoint.udp == endpoint->udp &&
            (endpoint_equal(&other->socket.endpoint, &wildcard) ||
             endpoint_equal(&others_wildcard, endpoint)))
            overlaps |= socket_set(other->socket.fd, SOL_SOCKET, SO_REUSEPORT, 1) == 0;
    }
    return overlaps;
}

/* `:PORT` stands for two sockets. */
static size_t socket_count(const struct listen_config *listen)
{
    return listen->both_families ? 2 : 1;
}

static struct endpoint socket_endpoint(const struct listen_config *listen, size_t which)
{
    return (struct endpoint){which ? (struct address){{}} : listen->endpoint.address,
                             listen->endpoint.port, listen->udp};
}

struct listener *listeners_find_like(const struct listeners *listeners,
                                     const struct listen_config *listen)
{
    struct endpoint endpoint = socket_endpoint(listen, 0);

    return listeners_find(listeners, &endpoint);
}

static int bind_missing(struct listeners *listeners, const struct endpoint *endpoint,
                        struct budget *budget)
{
    if (bound_to(listeners, endpoint))
        return 0;
    budget->microseconds -= SOCKET_COST_US;

    int fd = protocol_of(endpoint)->bind(endpoint, false);
    bool beside = fd == -EADDRINUSE && make_room_beside(listeners, endpoint);

    if (beside)
        fd = protocol_of(endpoint)->bind(endpoint, true);
    if (fd >= 0)
        add(listeners, (struct gate_socket){.endpoint = *endpoint, .fd = fd, .beside = beside});
    return MIN(fd, 0);
}

/* Moves on to the next `Listen` of the configuration. Returns NULL after the last. */
static const struct listen_config *next_listen(const struct config *config,
                                               struct listener_update *update)
{
    for (; update->service < config->service_count; update->service++, update->listen = 0)
        if (update->listen < config->services[update->service].listen_count)
            return &config->services[update->service].listens[update->listen++];
    return NULL;
}

static char *bind_listen(struct listeners *listeners, const char *service,
                         const struct listen_config *listen, struct budget *budget)
{
    for (size_t which = 0; which < socket_count(listen); which++) {
        struct endpoint endpoint = socket_endpoint(listen, which);
        int error = bind_missing(listeners, &endpoint, budget);

        if (error && !(which && error == -EAFNOSUPPORT))
            return must_format("%s: cannot listen on %s%s: %s", service, endpoint.udp ? "udp " : "",
                               endpoint_text(&endpoint).text, strerror(-error));
    }
    return NULL;
}

bool listeners_bind(struct listeners *listeners, const struct config *config,
                    const struct name_set *drained, struct listener_update *update,
                    struct budget *budget)
{
    const struct listen_config *listen;
    struct listener *listener;
    struct listener *next;

    if (name_set_has(drained, "conductor"))
        return true;
    while (!update->fault && (listen = next_listen(config, update))) {
        const char *service = config->services[update->service].name;

        if (!name_set_has(drained, service))
            update->fault = bind_listen(listeners, service, listen, budget);
        if (!update->fault && budget->microseconds <= 0)
            return false;
    }
    if (!update->fault)
        return true;
    HASH_ITER(hh, listeners->by_endpoint, listener, next) {
        if (!listener->socket.listening)
            drop(listener);
    }
    return true;
}

static int start_listening(struct listener *listener)
{
    struct service *service = listener->service;
    int error = gate_listen(&service->datapath->programs, &listener->socket,
                            service->config->listen_backlog);

    if (error || listener->event)
        return error;
    listener->event = event_new(service->loop->base, listener->socket.fd, EV_READ | EV_PERSIST,
                                protocol_of(&listener->socket.endpoint)->on_readable, listener);
    return listener->event && event_add(listener->event, NULL) == 0 ? 0 : -ENOMEM;
}

void listeners_set_backlog(const struct service *service)
{
    for (struct listener *each = service->all->listeners->by_endpoint; each; each = each->hh.next)
        if (each->service == service)
            start_listening(each);
}

static void give_to_service(struct listener *listener, struct service *service, bool heavy,
                            struct listener_update *update)
{
    struct gate_socket *socket = &listener->socket;

    while (!socket->listening && isset(update->numbers_used, update->next_number))
        update->next_number++;
    listener->service = service;
    socket->state = (struct listener_state){
        service->index, socket->listening ? socket->state.socket : update->next_number++, heavy};

    int error = start_listening(listener);

    listener->wanted = !error;
    update->failures += error != 0;
    if (error)
        announce(service->events, "listen", service->config->name, "cannot listen on %s: %s",
                 endpoint_text(&socket->endpoint).text, strerror(-error));
}

static void begin_commit(struct listeners *listeners, struct listener_update *update)
{
    *update = (struct listener_update){.committing = true, .next_to_close = listeners->by_endpoint};
    for (struct listener *each = listeners->by_endpoint; each; each = each->hh.next) {
        each->wanted = false;
        if (each->socket.listening)
            setbit(update->numbers_used, each->socket.state.socket);
    }
    for (struct service *each = listeners->services->list; each; each = each->next)
        each->state->draining = listeners->services->draining || each->admin_state != ADMIN_ACTIVE;
}

static void close_unwanted(struct listener *listener)
{
    struct programs *programs = &listener->all->services->datapath->programs;
    struct endpoint endpoint = listener->socket.endpoint;

    protocol_of(&endpoint)->before_close(listener);
    /* Not only close(): the daemon that this one replaces may still hold the socket. */
    shutdown(listener->socket.fd, SHUT_RDWR);
    drop(listener);
    gate_remove(programs, &endpoint);
}

bool listeners_commit(struct listeners *listeners, struct listener_update *update,
                      struct budget *budget)
{
    const struct listen_config *listen;

    if (!update->committing)
        begin_commit(listeners, update);
    while (budget->microseconds > 0 &&
           (listen = next_listen(listeners->services->config, update))) {
        struct service *service = listeners->services->configured[update->service];

        for (size_t which = 0; !service->state->draining && which < socket_count(listen); which++) {
            struct endpoint endpoint = socket_endpoint(listen, which);
            struct listener *listener = bound_to(listeners, &endpoint);

            if (listener)
                give_to_service(listener, service, listen->heavy, update);
            budget->microseconds -= SOCKET_COST_US;
        }
    }
    while (budget->microseconds > 0 && update->next_to_close) {
        struct listener *listener = update->next_to_close;

        update->next_to_close = listener->hh.next;
        if (listener->wanted)
            continue;
        close_unwanted(listener);
        budget->microseconds -= SOCKET_COST_US;
    }
    if (budget->microseconds <= 0)
        return false;
    if (update->failures)
        update->fault = must_format(
            "all else is applied, but %u addresses could not be opened; the log says why",
            update->failures);
    return true;
}

void listeners_close(struct listeners *listeners)
{
    struct listener *listener;
    struct listener *next;

    HASH_ITER(hh, listeners->by_endpoint, listener, next) {
        drop(listener);
    }
}
