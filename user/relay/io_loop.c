#include "relay/io_loop.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include <penstock/answers.h>

#include "base/loop.h"
#include "base/memory.h"
#include "base/socket.h"

#define FIRST_WATCHES 64

static void add_watches(struct io_loop *loop, uint32_t count)
{
    loop->watches = must_resize(loop->watches, count, sizeof(struct watch));
    for (uint32_t index = count; index-- > loop->watch_count;) {
        loop->watches[index] = (struct watch){.next_free = loop->first_free};
        loop->first_free = index ?: loop->first_free;
    }
    loop->watch_count = count;
}

int io_loop_open(struct io_loop *loop, struct pump_supplies *supplies)
{
    loop->supplies = supplies;
    add_watches(loop, FIRST_WATCHES);
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return loop->epoll_fd < 0 ? -errno : 0;
}

void io_loop_close(struct io_loop *loop)
{
    pump_supplies_free(loop->supplies);
    free(loop->watches);
    close_indirect(&loop->epoll_fd);
}

/* Every write is an edge, so it is never read. */
int io_loop_open_eventfd(const struct io_loop *loop)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    return wake_fd < 0 || epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, wake_fd, &event)
               ? close_on_error(wake_fd)
               : wake_fd;
}

int io_loop_wait(struct io_loop *loop, struct epoll_event events[EVENTS_PER_TURN], int timeout)
{
    int count = epoll_wait(loop->epoll_fd, events, EVENTS_PER_TURN, timeout);

    loop->load.turn_began_us = clock_microseconds(CLOCK_MONOTONIC);
    loop->now = loop->load.turn_began_us / 1000;
    loop->supplies->turn++;
    return count;
}

static int control(const struct io_loop *loop, const struct relay_end *end, int operation)
{
    struct epoll_event event = {
        EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI | EPOLLET,
        {.u64 = (uint64_t)loop->watches[end->watch].serial << 32 | end->watch}};

    return epoll_ctl(loop->epoll_fd, operation, end->socket.fd, &event) ? -errno : 0;
}

int io_loop_watch(struct io_loop *loop, struct relay_end *end)
{
    if (!loop->first_free)
        add_watches(loop, loop->watch_count * 2);
    end->watch = loop->first_free;
    loop->first_free = loop->watches[end->watch].next_free;
    loop->watches[end->watch].end = end;
    return control(loop, end, EPOLL_CTL_ADD);
}

/* Modifying a registration raises its event again. */
void io_loop_raise(const struct io_loop *loop, const struct relay_end *end)
{
    control(loop, end, EPOLL_CTL_MOD);
}

void io_loop_forget(struct io_loop *loop, struct relay_end *end)
{
    struct watch *watch = &loop->watches[end->watch];

    if (!end->watch)
        return;
    *watch = (struct watch){.serial = watch->serial + 1, .next_free = loop->first_free};
    loop->first_free = end->watch;
    end->watch = 0;
}

bool io_loop_take(struct io_loop *loop, struct relay *relay)
{
    int error = io_loop_watch(loop, &relay->client);

    error = error ?: io_loop_watch(loop, &relay->backend);
    if (error) {
        pump_end_break(&relay->client.socket, -error);
        pump_end_break(&relay->backend.socket, -error);
    }
    return !error;
}

void io_loop_release(struct io_loop *loop, struct relay *relay)
{
    if (!relay->finished) {
        control(loop, &relay->client, EPOLL_CTL_DEL);
        control(loop, &relay->backend, EPOLL_CTL_DEL);
    }
    io_loop_forget(loop, &relay->client);
    io_loop_forget(loop, &relay->backend);
}

struct relay_end *io_loop_end_of(const struct io_loop *loop, const struct epoll_event *event)
{
    const struct watch *watch = &loop->watches[(uint32_t)event->data.u64];

    return watch->serial == event->data.u64 >> 32 ? watch->end : NULL;
}

static void time_answer(struct relay *relay, uint64_t now)
{
    uint16_t record = relay->longest_answer;
    uint64_t asked = relay->active;

    if (answer_note(&record, (uint32_t)MIN(now - MIN(now, asked), UINT32_MAX)))
        relay->changed = true;
    atomic_store_explicit(&relay->longest_answer, record, memory_order_relaxed);
}

static void pump_from(struct io_loop *loop, struct relay_end *from, struct relay_end *to)
{
    struct relay *relay = from->relay;
    bool from_client = from == &relay->client;
    atomic_bool *closed = from_client ? &relay->client_closed : &relay->backend_closed;
    uint64_t before = from->socket.bytes;

    if (pump_run(&from->outflow, &from->socket, &to->socket, loop->supplies))
        io_loop_raise(loop, from);

    bool received = from->socket.bytes != before;
    bool closes = to->socket.shut && !*closed;

    if (received && !from_client && relay->client_spoke_last)
        time_answer(relay, loop->now);
    if (received || closes) {
        atomic_store_explicit(&relay->active, loop->now, memory_order_relaxed);
        atomic_store_explicit(&relay->client_spoke_last, from_client, memory_order_relaxed);
    }
    if (closes)
        *closed = true;
    if (closes && !from_client)
        relay->changed = true;
}

/* A backend may be waiting for an ACK: to send first, or under Nagle's algorithm to send more. */
static void release_acks(struct relay *relay)
{
    const struct pump_end *backend = &relay->backend.socket;

    if (!relay->holds_acks || (relay->client.socket.bytes && !backend->bytes))
        return;
    if (!backend->hung_up)
        socket_set(backend->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    relay->holds_acks = false;
}

void io_loop_move_bytes(struct io_loop *loop, struct relay *relay)
{
    struct relay_end *client = &relay->client;
    struct relay_end *backend = &relay->backend;

    loop->load.active += relay->last_window != loop->load.window_began_us;
    relay->last_window = loop->load.window_began_us;
    pump_from(loop, client, backend);
    pump_from(loop, backend, client);
    release_acks(relay);
    /* A failed write is the first sign of some resets, and leaves that end's data to be read. */
    if (client->socket.broken)
        pump_from(loop, client, backend);
    relay->finished = !relay_is_broken(relay) && client->socket.shut && backend->socket.shut &&
                      relay_end_queued(backend, SIOCOUTQ) == 0 &&
                      relay_end_queued(client, SIOCOUTQ) == 0;
}
