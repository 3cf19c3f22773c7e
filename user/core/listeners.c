#include "core/listeners.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"
#include "core/admission.h"
#include "core/conductor.h"
#include "core/sweep.h"
#include "core/udp_session.h"
#include "datapath/gate.h"
#include "relay/listener.h"

/* A large batch moves its clients through each stage together, while other CPUs wait for them. */
#define FEW_ACCEPTS 8
#define ACCEPTS_AT_CLOSE 65536
#define PAUSE_MS 100

static struct listener *bound_to(const struct conductor *conductor, const struct endpoint *endpoint)
{
    struct listener *listener;

    HASH_FIND(hh, conductor->listeners, endpoint, sizeof(*endpoint), listener);
    return listener;
}

static struct endpoint wildcard_of(const struct endpoint *endpoint)
{
    return (struct endpoint){.address = address_is_ipv4(&endpoint->address) ? address_from_ipv4(0)
                                                                            : (struct address){{}},
                             .port = endpoint->port,
                             .udp = endpoint->udp};
}

struct listener *listeners_find(const struct conductor *conductor, const struct endpoint *local)
{
    struct listener *listener = bound_to(conductor, local);
    struct endpoint wildcard = wildcard_of(local);

    return listener ? listener : bound_to(conductor, &wildcard);
}

struct listener *listeners_find_for(const struct conductor *conductor, const struct tuple *client)
{
    return listeners_find(conductor, &(struct endpoint){client->local, client->local_port,
                                                        client->protocol == IPPROTO_UDP});
}

/* Returns 0, or why it stopped early. */
static int accept_some(const struct listener *listener, int most)
{
    for (int accepts = 0; accepts < most; accepts++) {
        struct tuple client;
        int accepted = listener_accept(listener->fd, &listener->endpoint, &client);

        if (accepted >= 0)
            admission_on_accept(listener, accepted, &client);
        else if (accepted != -ECONNABORTED)
            return accepted;
    }
    return 0;
}

static void on_resume(struct timer *timer)
{
    event_add(CONTAINER_OF(timer, struct listener, resume)->event, NULL);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct listener *listener = context;
    struct conductor *conductor = listener->conductor;

    (void)fd, (void)what;
    conductor_wake(conductor);
    if (listener->endpoint.udp) {
        sessions_on_readable(listener);
        return;
    }

    /* Busy relays make turns long, and newcomers must keep their share of one. */
    int error = accept_some(listener, MAX(FEW_ACCEPTS, conductor->relays.latest_events / 2));

    /* The socket stays readable, so trying again at once would spin. */
    if (error && error != -EAGAIN) {
        event_del(listener->event);
        timer_set(&conductor->loop, &listener->resume, conductor->loop.now + PAUSE_MS);
    }
}

static struct listener *add(struct conductor *conductor, const struct endpoint *endpoint, int fd)
{
    struct listener *listener = must_calloc(1, sizeof(*listener));

    *listener = (struct listener){
        .conductor = conductor, .endpoint = *endpoint, .fd = fd, .resume.fire = on_resume};
    HASH_ADD(hh, conductor->listeners, endpoint, sizeof(*endpoint), listener);
    return listener;
}

static void drop(struct listener *listener)
{
    struct conductor *conductor = listener->conductor;

    HASH_DEL(conductor->listeners, listener);
    timer_set(&conductor->loop, &listener->resume, NEVER);
    if (listener->event)
        event_free(listener->event);
    close(listener->fd);
    free(listener);
}

void listeners_inherit(struct conductor *conductor, const struct endpoint *endpoint, int fd,
                       struct listener_state state)
{
    struct listener *listener = add(conductor, endpoint, fd);

    listener->state = state;
    listener->service = conductor->service_at[state.service % SERVICES_MAX];
    listener->listening = true;
}

/* A wildcard that gives way to single addresses, or the reverse, overlaps them for a moment. */
static bool make_room_beside(const struct conductor *conductor, const struct endpoint *endpoint)
{
    struct endpoint wildcard = wildcard_of(endpoint);
    bool overlaps = false;

    for (const struct listener *other = conductor->listeners; other; other = other->hh.next) {
        struct endpoint others_wildcard = wildcard_of(&other->endpoint);

        if (other->endpoint.udp == endpoint->udp && (endpoint_equal(&other->endpoint, &wildcard) ||
                                                     endpoint_equal(&others_wildcard, endpoint)))
            overlaps |= socket_set(other->fd, SOL_SOCKET, SO_REUSEPORT, 1) == 0;
    }
    return overlaps;
}

static int bind_missing(struct conductor *conductor, const struct endpoint *endpoint)
{
    if (bound_to(conductor, endpoint))
        return 0;
    conductor_breathe(conductor, SOCKET_COST_US);

    int (*bind_to)(const struct endpoint *, bool) = endpoint->udp ? udp_bind : listener_bind;
    int fd = bind_to(endpoint, false);
    bool beside = fd == -EADDRINUSE && make_room_beside(conductor, endpoint);

    if (beside)
        fd = bind_to(endpoint, true);
    if (fd >= 0)
        add(conductor, endpoint, fd)->beside = beside;
    return MIN(fd, 0);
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

struct listener *listeners_find_like(const struct conductor *conductor,
                                     const struct listen_config *listen)
{
    struct endpoint endpoint = socket_endpoint(listen, 0);

    return listeners_find(conductor, &endpoint);
}

static char *bind_service(struct conductor *conductor, const struct service_config *config)
{
    for (size_t i = 0; i < config->listen_count; i++) {
        for (size_t which = 0; which < socket_count(&config->listens[i]); which++) {
            struct endpoint endpoint = socket_endpoint(&config->listens[i], which);
            int error = bind_missing(conductor, &endpoint);

            if (error && !(which && error == -EAFNOSUPPORT))
                return must_format("%s: cannot listen on %s%s: %s", config->name,
                                   endpoint.udp ? "udp " : "", endpoint_text(&endpoint).text,
                                   strerror(-error));
        }
    }
    return NULL;
}

char *listeners_prepare(struct conductor *conductor, const struct config *config,
                        const struct name_set *drained)
{
    char *fault = NULL;

    if (name_set_has(drained, "conductor"))
        return NULL;
    for (size_t i = 0; !fault && i < config->service_count; i++)
        if (!name_set_has(drained, config->services[i].name))
            fault = bind_service(conductor, &config->services[i]);
    if (fault)
        listeners_abandon(conductor);
    return fault;
}

void listeners_abandon(struct conductor *conductor)
{
    struct listener *listener;
    struct listener *next;

    HASH_ITER(hh, conductor->listeners, listener, next) {
        if (!listener->listening)
            drop(listener);
    }
}

static int listen_with_backlog(const struct listener *listener)
{
    uint32_t backlog = listener->service->config->listen_backlog;

    return !listener->endpoint.udp && listen(listener->fd, (int)MIN(backlog, INT32_MAX)) ? -errno
                                                                                         : 0;
}

void listeners_set_backlog(const struct service *service)
{
    for (struct listener *each = service->conductor->listeners; each; each = each->hh.next)
        if (each->service == service)
            listen_with_backlog(each);
}

static int start_listening(struct listener *listener)
{
    struct conductor *conductor = listener->conductor;
    struct programs *gate = conductor->ebpf ? &conductor->programs : NULL;
    int error = gate ? gate_assign(gate, &listener->endpoint, &listener->state) : 0;

    if (!error && gate && !listener->event && listener->endpoint.udp)
        error = gate_attach_udp(gate, listener->fd);
    else if (!error && gate && !listener->event)
        error = (listener->beside ? gate_attach_beside : gate_attach)(gate, listener->fd);
    error = error ? error : listen_with_backlog(listener);
    if (!error && !listener->listening)
        error = gate ? gate_select(gate, listener->fd, listener->state.socket)
                     : socket_set(listener->fd, SOL_SOCKET, SO_REUSEPORT, 0);
    if (error || listener->event)
        return error;
    listener->listening = true;
    listener->event =
        event_new(conductor->loop.base, listener->fd, EV_READ | EV_PERSIST, on_readable, listener);
    return listener->event && event_add(listener->event, NULL) == 0 ? 0 : -ENOMEM;
}

struct socket_numbers {
    uint8_t used[SOCKETS_MAX / NBBY];
    uint32_t next;
    unsigned failures;
};

static void give_to_service(struct listener *listener, struct service *service, bool heavy,
                            struct socket_numbers *numbers)
{
    while (!listener->listening && isset(numbers->used, numbers->next))
        numbers->next++;
    listener->service = service;
    listener->state = (struct listener_state){
        service->index, listener->listening ? listener->state.socket : numbers->next++, heavy};

    int error = start_listening(listener);

    listener->wanted = !error;
    numbers->failures += error != 0;
    if (error)
        announce(&service->conductor->event_queue, "listen", service->config->name,
                 "cannot listen on %s: %s", endpoint_text(&listener->endpoint).text,
                 strerror(-error));
    conductor_breathe(service->conductor, SOCKET_COST_US);
}

static void commit_service(struct service *service, struct socket_numbers *numbers)
{
    const struct conductor *conductor = service->conductor;
    const struct service_config *config = service->config;

    service->state->draining = conductor->draining || service->admin_state != ADMIN_ACTIVE;
    for (size_t i = 0; !service->state->draining && i < config->listen_count; i++) {
        for (size_t which = 0; which < socket_count(&config->listens[i]); which++) {
            struct endpoint endpoint = socket_endpoint(&config->listens[i], which);
            struct listener *listener = bound_to(conductor, &endpoint);

            if (listener)
                give_to_service(listener, service, config->listens[i].heavy, numbers);
        }
    }
}

char *listeners_commit(struct conductor *conductor)
{
    struct socket_numbers numbers = {};
    struct listener *listener;
    struct listener *next;

    HASH_ITER(hh, conductor->listeners, listener, next) {
        listener->wanted = false;
        if (listener->listening)
            setbit(numbers.used, listener->state.socket);
    }
    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        if (conductor->service_at[index])
            commit_service(conductor->service_at[index], &numbers);
    HASH_ITER(hh, conductor->listeners, listener, next) {
        struct endpoint endpoint = listener->endpoint;

        if (listener->wanted)
            continue;
        if (listener->listening && !endpoint.udp)
            accept_some(listener, ACCEPTS_AT_CLOSE);
        if (endpoint.udp)
            sweep_request(conductor, SWEEP_RETIME);
        /* Not only close(): the daemon that this one replaces may still hold the socket. */
        shutdown(listener->fd, SHUT_RDWR);
        drop(listener);
        if (conductor->ebpf)
            gate_assign(&conductor->programs, &endpoint, NULL);
        conductor_breathe(conductor, SOCKET_COST_US);
    }
    return numbers.failures ? must_format("all else is applied, but %u addresses could not be "
                                          "opened; the log says why",
                                          numbers.failures)
                            : NULL;
}

void listeners_close(struct conductor *conductor)
{
    struct listener *listener;
    struct listener *next;

    HASH_ITER(hh, conductor->listeners, listener, next) {
        drop(listener);
    }
}
