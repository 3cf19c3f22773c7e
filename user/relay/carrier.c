#include "relay/carrier.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include <penstock/answers.h>

#include "base/memory.h"
#include "base/socket.h"

#define FIRST_SEATS 64

static void add_seats(struct carrier *carrier, uint32_t count)
{
    carrier->seats = must_resize(carrier->seats, count, sizeof(struct seat));
    for (uint32_t index = count; index-- > carrier->seat_count;) {
        carrier->seats[index] = (struct seat){.next_free = carrier->first_free};
        carrier->first_free = index ? index : carrier->first_free;
    }
    carrier->seat_count = count;
}

int carrier_open(struct carrier *carrier, struct pump_supplies *supplies)
{
    carrier->supplies = supplies;
    add_seats(carrier, FIRST_SEATS);
    carrier->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return carrier->epoll_fd < 0 ? -errno : 0;
}

void carrier_close(struct carrier *carrier)
{
    pump_supplies_free(carrier->supplies);
    free(carrier->seats);
    close_indirect(&carrier->epoll_fd);
}

/* Every write is an edge, so it is never read. */
int carrier_open_bell(const struct carrier *carrier)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (bell >= 0 && epoll_ctl(carrier->epoll_fd, EPOLL_CTL_ADD, bell, &event) == 0)
        return bell;

    int error = -errno;

    close_indirect(&bell);
    return error;
}

static int control(const struct carrier *carrier, const struct relay_end *end, int operation)
{
    struct epoll_event event = {
        EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI | EPOLLET,
        {.u64 = (uint64_t)carrier->seats[end->seat].serial << 32 | end->seat}};

    return epoll_ctl(carrier->epoll_fd, operation, end->socket.fd, &event) ? -errno : 0;
}

int carrier_watch(struct carrier *carrier, struct relay_end *end)
{
    if (!carrier->first_free)
        add_seats(carrier, carrier->seat_count * 2);
    end->seat = carrier->first_free;
    carrier->first_free = carrier->seats[end->seat].next_free;
    carrier->seats[end->seat].end = end;
    return control(carrier, end, EPOLL_CTL_ADD);
}

/* Modifying a registration raises its event again. */
void carrier_raise(const struct carrier *carrier, const struct relay_end *end)
{
    control(carrier, end, EPOLL_CTL_MOD);
}

void carrier_forget(struct carrier *carrier, struct relay_end *end)
{
    struct seat *seat = &carrier->seats[end->seat];

    if (!end->seat)
        return;
    *seat = (struct seat){.serial = seat->serial + 1, .next_free = carrier->first_free};
    carrier->first_free = end->seat;
    end->seat = 0;
}

bool carrier_take(struct carrier *carrier, struct relay *relay)
{
    int error = carrier_watch(carrier, &relay->client);

    error = error ? error : carrier_watch(carrier, &relay->backend);
    if (error) {
        pump_end_break(&relay->client.socket, -error);
        pump_end_break(&relay->backend.socket, -error);
    }
    return !error;
}

void carrier_release(struct carrier *carrier, struct relay *relay)
{
    if (!relay->finished) {
        control(carrier, &relay->client, EPOLL_CTL_DEL);
        control(carrier, &relay->backend, EPOLL_CTL_DEL);
    }
    carrier_forget(carrier, &relay->client);
    carrier_forget(carrier, &relay->backend);
}

struct relay_end *carrier_end_of(const struct carrier *carrier, const struct epoll_event *event)
{
    const struct seat *seat = &carrier->seats[(uint32_t)event->data.u64];

    return seat->serial == event->data.u64 >> 32 ? seat->end : NULL;
}

static void time_answer(struct relay *relay, uint64_t now)
{
    uint16_t record = relay->longest_answer;
    uint64_t asked = relay->active;

    if (answer_note(&record, (uint32_t)MIN(now - MIN(now, asked), UINT32_MAX)))
        relay->has_news = true;
    atomic_store_explicit(&relay->longest_answer, record, memory_order_relaxed);
}

static void pump_from(struct carrier *carrier, struct relay_end *from, struct relay_end *to)
{
    struct relay *relay = from->relay;
    bool from_client = from == &relay->client;
    atomic_bool *closed = from_client ? &relay->client_closed : &relay->backend_closed;
    uint64_t before = from->socket.bytes;

    if (pump_run(&from->outflow, &from->socket, &to->socket, carrier->supplies))
        carrier_raise(carrier, from);

    bool spoke = from->socket.bytes != before;
    bool closes = to->socket.shut && !*closed;

    if (spoke && !from_client && relay->client_spoke_last)
        time_answer(relay, carrier->now);
    if (spoke || closes) {
        atomic_store_explicit(&relay->active, carrier->now, memory_order_relaxed);
        atomic_store_explicit(&relay->client_spoke_last, from_client, memory_order_relaxed);
    }
    if (closes)
        *closed = true;
    if (closes && !from_client)
        relay->has_news = true;
}

/* A backend may be waiting for one: to speak first, or by Nagle's rule to go on with its answer. */
static void release_acks(struct relay *relay)
{
    const struct pump_end *backend = &relay->backend.socket;

    if (!relay->holds_acks || (relay->client.socket.bytes && !backend->bytes))
        return;
    if (!backend->hung_up)
        socket_set(backend->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    relay->holds_acks = false;
}

void carrier_move_bytes(struct carrier *carrier, struct relay *relay)
{
    struct relay_end *client = &relay->client;
    struct relay_end *backend = &relay->backend;

    load_count_relay(&carrier->load, &relay->last_window);
    pump_from(carrier, client, backend);
    pump_from(carrier, backend, client);
    release_acks(relay);
    /* A failed write is the first sign of some resets, and leaves that end's data to be read. */
    if (client->socket.broken)
        pump_from(carrier, client, backend);
    relay->finished = !relay_is_broken(relay) && client->socket.shut && backend->socket.shut &&
                      relay_end_queued(backend, SIOCOUTQ) == 0 &&
                      relay_end_queued(client, SIOCOUTQ) == 0;
}
