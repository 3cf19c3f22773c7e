/* The calls on one relay. A worker may be running it meanwhile: workers.h has the rules. */
#include "relay/relay.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/socket.h"
#include "relay/workers.h"

#define KEEP_ALIVE_SECONDS_MAX 32767
#define UNANSWERED_LEAST 3

static struct io_loop *main_loop_of(const struct relay *relay)
{
    return &relay->relays->workers->main_loop;
}

static void close_end(struct relay_end *end)
{
    io_loop_forget(main_loop_of(end->relay), end);
    close_indirect(&end->socket.fd);
    end->socket.fd = -1;
}

struct relay *relay_new(struct relays *relays, void *owner)
{
    struct relay *relay = must_calloc(1, sizeof(*relay));

    relay->client.socket.fd = relay->backend.socket.fd = -1;
    relay->client.relay = relay->backend.relay = relay;
    relay->relays = relays;
    relay->owner = owner;
    relay->active = *relays->now;
    relays->count++;
    return relay;
}

struct relay *relay_open(struct relays *relays, int client_fd, void *owner)
{
    struct relay *relay = relay_new(relays, owner);

    relay->client.socket = (struct pump_end){.fd = client_fd, .writable = true};
    if (io_loop_watch(main_loop_of(relay), &relay->client) == 0)
        return relay;
    relay_close(relay);
    return NULL;
}

void relay_close(struct relay *relay)
{
    struct relays *relays = relay->relays;

    workers_remove(relay);
    close_end(&relay->backend);
    close_end(&relay->client);
    pump_discard(&relay->client.outflow, &relays->supplies);
    pump_discard(&relay->backend.outflow, &relays->supplies);
    relays->count--;
    free(relay);
}

struct relay_traffic relay_traffic(const struct relay *relay)
{
    /* A worker's clock may be ahead of the caller's. */
    uint64_t active = relay->active;

    return (struct relay_traffic){relay->client.socket.bytes, relay->backend.socket.bytes,
                                  MIN(active, *relay->relays->now), relay->client_spoke_last};
}

void relay_spare_client(const struct relay *relay)
{
    setsockopt(relay->client.socket.fd, SOL_SOCKET, SO_LINGER, &(struct linger){},
               sizeof(struct linger));
}

bool relay_absorb(struct relay *relay, uint64_t most)
{
    struct pump_end *backend = &relay->backend.socket;

    workers_take_back(relay);
    if (relay->stage == STAGE_CONNECTING || !backend->shut || backend->hung_up)
        return false;
    close_end(&relay->client);
    pump_discard(&relay->backend.outflow, &relay->relays->supplies);
    relay->stage = STAGE_ABSORBING;
    relay->absorb_until = backend->bytes + most;
    io_loop_raise(main_loop_of(relay), &relay->backend);
    return true;
}

bool relay_backend_has_ended(const struct relay *relay)
{
    return relay->backend.socket.drained;
}

bool relay_is_flushing(const struct relay *relay)
{
    return relay->stage == STAGE_FLUSHING;
}

bool relay_client_left(const struct relay *relay, bool any_close)
{
    int state = relay_end_info(&relay->client).tcpi_state;

    return state == TCP_CLOSE || (state == TCP_CLOSE_WAIT &&
                                  (any_close || relay_end_queued(&relay->client, SIOCINQ) == 0));
}

void relay_expect_header(struct relay *relay, bool expect)
{
    relay->stage = expect ? STAGE_PROXY_HEADER : STAGE_WAITING;
}

size_t relay_peek(const struct relay *relay, char *bytes, size_t size, bool *ended)
{
    ssize_t copied = recv(relay->client.socket.fd, bytes, size, MSG_PEEK);

    *ended = relay->client.socket.hung_up;
    return copied > 0 ? (size_t)copied : 0;
}

void relay_skip(struct relay *relay, size_t size)
{
    recv(relay->client.socket.fd, NULL, size, MSG_TRUNC);
}

int relay_connect(struct relay *relay, const struct destination *destination)
{
    int fd = dial_tcp(destination, ACK_DELAYED);

    if (fd < 0)
        return fd;
    relay->backend.socket = (struct pump_end){.fd = fd};
    relay->stage = STAGE_CONNECTING;
    relay->holds_acks = true;

    int error = io_loop_watch(main_loop_of(relay), &relay->backend);

    if (error)
        relay_cancel_connect(relay);
    return error;
}

void relay_send_first(struct relay *relay, const char *bytes, size_t size)
{
    relay->client.outflow =
        (struct pump){.pending = memcpy(must_calloc(size, 1), bytes, size), .size = (uint32_t)size};
}

int relay_connect_error(const struct relay *relay)
{
    return relay->connect_error;
}

void relay_cancel_connect(struct relay *relay)
{
    close_end(&relay->backend);
    relay->stage = STAGE_WAITING;
}

static int seconds_of(uint32_t milliseconds)
{
    return (int)MIN(MAX(milliseconds / 1000, 1), KEEP_ALIVE_SECONDS_MAX);
}

void relay_keep_alive(const struct relay *relay, uint32_t idle_ms, uint32_t interval_ms)
{
    const int fds[] = {relay->client.socket.fd, relay->backend.socket.fd};

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
        if (fds[i] < 0)
            continue;
        socket_set(fds[i], IPPROTO_TCP, TCP_KEEPIDLE, seconds_of(idle_ms));
        socket_set(fds[i], IPPROTO_TCP, TCP_KEEPINTVL, seconds_of(interval_ms));
        socket_set(fds[i], IPPROTO_TCP, TCP_KEEPCNT, PROBES_MAX);
        socket_set(fds[i], SOL_SOCKET, SO_KEEPALIVE, 1);
    }
}

static uint32_t queue_sequence(int fd, int queue)
{
    uint32_t sequence = 0;
    socklen_t size = sizeof(sequence);

    socket_set(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE, queue);
    getsockopt(fd, IPPROTO_TCP, TCP_QUEUE_SEQ, &sequence, &size);
    return sequence;
}

bool relay_describe_backend(struct relay *relay, struct relay_backend_end *end)
{
    int fd = relay->backend.socket.fd;
    union socket_address near = {};
    union socket_address far = {};
    socklen_t size = sizeof(near);

    workers_recall(relay);
    if (fd < 0 || getpeername(fd, &far.any, &size) || getsockname(fd, &near.any, &size) ||
        socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON))
        return false;

    struct endpoint local = endpoint_from_socket(&near);
    struct endpoint remote = endpoint_from_socket(&far);

    end->tuple =
        (struct tuple){remote.address, local.address, remote.port, local.port, IPPROTO_TCP};
    uint32_t unsent = (uint32_t)relay_end_queued(&relay->backend, SIOCOUTQNSD);

    end->seq = queue_sequence(fd, TCP_SEND_QUEUE) - unsent;
    end->unacknowledged = (uint32_t)relay_end_queued(&relay->backend, SIOCOUTQ) - unsent;
    end->ack = queue_sequence(fd, TCP_RECV_QUEUE);
    socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
    return true;
}

uint16_t relay_longest_answer(const struct relay *relay)
{
    return relay->longest_answer;
}

void relay_report_changes(struct relay *relay)
{
    relay->reports_changes = true;
}

/* A send buffer holds megabytes, which a slow reader may take minutes to empty. */
static uint64_t last_delivery(struct relay_end *end, uint64_t now)
{
    struct tcp_info info = relay_end_info(end);

    if (info.tcpi_state)
        return info.tcpi_retransmits ? 0 : now - MIN(now, info.tcpi_last_data_sent);

    int before = end->last_queued;

    end->last_queued = relay_end_queued(end, SIOCOUTQ);
    return end->last_queued && end->last_queued != before ? now : 0;
}

void relay_note_progress(struct relay *relay)
{
    uint64_t now = *relay->relays->now;
    uint64_t to_client = last_delivery(&relay->client, now);
    uint64_t to_backend = last_delivery(&relay->backend, now);
    uint64_t active = relay->active;

    if (MAX(to_client, to_backend) > active)
        atomic_compare_exchange_strong(&relay->active, &active, MAX(to_client, to_backend));
}

enum relay_side relay_closed_side(const struct relay *relay)
{
    if (relay->backend_closed == relay->client_closed)
        return RELAY_NEITHER;
    return relay->backend_closed ? RELAY_BACKEND : RELAY_CLIENT;
}

bool relay_is_acknowledged(const struct relay *relay)
{
    return !relay_end_queued(&relay->client, SIOCOUTQ) &&
           !relay_end_queued(&relay->backend, SIOCOUTQ);
}

/* Not TCP_USER_TIMEOUT, which also cuts off a live peer that keeps its window shut. */
static uint32_t silence_of(const struct relay_end *end)
{
    struct tcp_info info = relay_end_info(end);

    if (MAX(info.tcpi_retransmits, info.tcpi_probes) < UNANSWERED_LEAST)
        return 0;
    return MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
}

struct relay_silence relay_silence(const struct relay *relay)
{
    return (struct relay_silence){silence_of(&relay->client), silence_of(&relay->backend)};
}
