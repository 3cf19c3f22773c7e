#include "health/probe.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/proxy_header.h"
#include "base/socket.h"
#include "core/conductor.h"
#include "core/path.h"
#include "net/half_open.h"
#include "net/udp_errors.h"

#define STARTS_PER_MS 8
#define CLOSE_PATIENCE_MS 500
#define POLL_MS_MOST 50
#define DATAGRAM_TRIES 5

static struct conductor *conductor_of(const struct probe *probe)
{
    return probe->backend->service->conductor;
}

static void set_timer(struct probe *probe, uint64_t delay)
{
    timer_set(&conductor_of(probe)->loop, &probe->timer, conductor_of(probe)->loop.now + delay);
}

static struct tuple ends_of(const struct probe *probe)
{
    union socket_address near = {};
    socklen_t size = sizeof(near);

    getsockname(probe->fd, &near.any, &size);

    struct endpoint local = endpoint_from_socket(&near);

    return (struct tuple){probe->server.address, local.address, probe->server.port, local.port,
                          IPPROTO_TCP};
}

static bool has_syn_ack(const struct probe *probe)
{
    return probe->stage == PROBE_CONNECTING && probe->exchange.wants == PROBE_SYN_ACK &&
           half_open_was_answered(probe->fd);
}

/* Our socket never saw the SYN-ACK, so closing it would leave the server waiting for an ACK. */
static void reset_half_open(const struct probe *probe)
{
    struct tuple ends = ends_of(probe);
    struct bare_segment reset = {.flags = FLAG_RST};

    if (half_open_next_sequence(probe->fd, &reset.seq))
        wire_send_segment(&ends, 0, reset);
}

static void hang_up(struct probe *probe)
{
    if (probe->event)
        event_free(probe->event);
    if (has_syn_ack(probe))
        reset_half_open(probe);
    if (probe->stage > PROBE_DIALING)
        close(probe->fd);
    free(probe->request);
    probe->request = NULL;
    probe->event = NULL;
    probe->stage = PROBE_IDLE;
}

void probe_finish(struct probe *probe)
{
    hang_up(probe);
    probe->role->on_over(probe);
}

static void conclude(struct probe *probe, enum probe_outcome outcome, const char *fault)
{
    probe->role->on_result(probe, outcome, fault);
    probe_finish(probe);
}

static void fail(struct probe *probe, int error)
{
    /* These two come from a backend that took the connection and has ended it already. */
    bool connected = probe->stage == PROBE_READING || error == -ECONNRESET || error == -EPIPE;
    enum probe_outcome outcome = connected ? PROBE_UNANSWERED : PROBE_REFUSED;

    conclude(probe, path_is_short_of_resources(probe->backend, error) ? PROBE_SKIPPED : outcome,
             strerror(-error));
}

/* The backend counts the connection until it has closed its end, and logs a reset as an error. */
static void succeed(struct probe *probe)
{
    probe->role->on_result(probe, PROBE_ANSWERED, NULL);
    probe->stage = PROBE_CLOSING;
    shutdown(probe->fd, SHUT_WR);
    set_timer(probe, CLOSE_PATIENCE_MS);
}

static uint64_t deadline_of(const struct probe *probe)
{
    return probe->began + probe->exchange.timeout + 1;
}

/* No event tells of a SYN-ACK that was dropped, or of room in a Unix socket's queue. */
static void set_next_look(struct probe *probe)
{
    uint64_t now = conductor_of(probe)->loop.now;
    uint64_t delay = deadline_of(probe) - now;

    if (probe->exchange.wants == PROBE_DATAGRAM)
        delay = MIN(delay, probe->exchange.timeout / DATAGRAM_TRIES + 1);
    else if (probe->exchange.wants == PROBE_SYN_ACK || probe->stage == PROBE_DIALING)
        delay = MIN(delay, MIN((now - probe->began) / 2 + 1, POLL_MS_MOST));
    set_timer(probe, delay);
}

static void on_event(evutil_socket_t fd, short what, void *context);

static void await(struct probe *probe, enum probe_stage stage, short what)
{
    if (probe->event)
        event_free(probe->event);
    probe->stage = stage;
    probe->event = event_new(conductor_of(probe)->loop.base, probe->fd, what, on_event, probe);
    if (!probe->event || event_add(probe->event, NULL))
        fail(probe, -ENOMEM);
}

/* Version 2 has a command for the gateway's own connections. Version 1 wants their real ends. */
static size_t write_proxy_header(const struct probe *probe, char *header)
{
    if (probe->exchange.proxy != PROXY_V1 || probe->backend->config.socket_path)
        return proxy_header_write(probe->exchange.proxy, NULL, header);

    struct tuple ends = ends_of(probe);
    struct tuple as_client = {ends.local, ends.remote, ends.local_port, ends.remote_port,
                              IPPROTO_TCP};

    return proxy_header_write(PROXY_V1, &as_client, header);
}

static int send_request(const struct probe *probe)
{
    char header[PROXY_HEADER_WRITE_MAX];
    struct iovec parts[] = {{header, write_proxy_header(probe, header)},
                            {probe->request, probe->exchange.request_size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};

    if (!probe->exchange.request_size)
        return 0;
    return sendmsg(probe->fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void on_connected(struct probe *probe)
{
    int pending = 0;
    socklen_t size = sizeof(pending);

    getsockopt(probe->fd, SOL_SOCKET, SO_ERROR, &pending, &size);

    int error = pending ? -pending : send_request(probe);

    if (error)
        fail(probe, error);
    else if (probe->exchange.wants == PROBE_SYN_ACK)
        conclude(probe, PROBE_ANSWERED, NULL);
    else
        await(probe, PROBE_READING, EV_READ | EV_PERSIST);
}

static void read_line(struct probe *probe)
{
    struct reply *reply = &probe->reply;
    char bytes[REPLY_MAX];
    ssize_t got = recv(probe->fd, bytes, sizeof(bytes), 0);

    if (got < 0 && errno == EAGAIN)
        return;
    if (got > 0 ? reply_add(reply, probe->exchange.wants == PROBE_HTTP_STATUS, bytes, (size_t)got)
                : reply->size && !reply->in_interim)
        succeed(probe);
    else if (got < 0)
        fail(probe, -errno);
    else if (got == 0)
        conclude(probe, PROBE_UNANSWERED, "closed without an answer");
}

static void read_datagram(struct probe *probe)
{
    ssize_t got = recv(probe->fd, probe->reply.line, sizeof(probe->reply.line), 0);

    if (got >= 0) {
        probe->reply.size = (size_t)got;
        conclude(probe, PROBE_ANSWERED, NULL);
    } else if (errno != EAGAIN) {
        fail(probe, -errno);
    }
}

static void read_to_end(struct probe *probe)
{
    ssize_t got = recv(probe->fd, conductor_of(probe)->relays.supplies.buffer, PUMP_BUFFER_SIZE, 0);

    if (got == 0 || (got < 0 && errno != EAGAIN))
        probe_finish(probe);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct probe *probe = context;

    (void)fd, (void)what;
    conductor_wake(conductor_of(probe));
    if (probe->stage == PROBE_CONNECTING)
        on_connected(probe);
    else if (probe->exchange.wants == PROBE_DATAGRAM)
        read_datagram(probe);
    else if (probe->stage == PROBE_READING)
        read_line(probe);
    else
        read_to_end(probe);
}

static int open_socket(const struct destination *destination, enum probe_answer wants)
{
    if (wants == PROBE_SYN_ACK)
        return dial_half_open(destination);
    if (wants != PROBE_DATAGRAM)
        return dial_tcp(destination);

    int fd = dial_udp(destination);

    if (fd >= 0)
        udp_hear_errors(fd);
    return fd;
}

static void dial(struct probe *probe)
{
    struct destination destination;
    bool has_source = path_destination(probe->backend, &destination);

    if (probe->exchange.port)
        destination.endpoint.port = htons((uint16_t)probe->exchange.port);
    probe->server = destination.endpoint;
    probe->fd = has_source ? open_socket(&destination, probe->exchange.wants) : -EADDRNOTAVAIL;
    if (probe->fd == -EBUSY) {
        set_next_look(probe);
    } else if (probe->fd < 0) {
        fail(probe, probe->fd);
    } else {
        probe->began = conductor_of(probe)->loop.now;
        probe->stage = PROBE_CONNECTING;
        set_next_look(probe);
        await(probe, PROBE_CONNECTING, EV_WRITE);
    }
}

static void time_out(struct probe *probe)
{
    if (conductor_of(probe)->loop.now > deadline_of(probe) + LATE_TIMER_MS)
        conclude(probe, PROBE_SKIPPED, "the daemon was held up");
    else if (probe->stage == PROBE_READING)
        conclude(probe, PROBE_UNANSWERED, "no answer in time");
    else
        conclude(probe, PROBE_IGNORED, "no connection in time");
}

static void look_again(struct probe *probe)
{
    bool repeats = probe->exchange.wants == PROBE_DATAGRAM && probe->stage == PROBE_READING;
    int error = repeats ? send_request(probe) : 0;

    if (error)
        fail(probe, error);
    else
        set_next_look(probe);
}

static void on_timer(struct timer *timer)
{
    struct probe *probe = CONTAINER_OF(timer, struct probe, timer);

    if (probe->stage == PROBE_IDLE)
        probe->role->on_due(probe);
    else if (probe->stage == PROBE_CLOSING)
        probe_finish(probe);
    else if (has_syn_ack(probe))
        conclude(probe, PROBE_ANSWERED, NULL);
    else if (conductor_of(probe)->loop.now >= deadline_of(probe))
        time_out(probe);
    else if (probe->stage == PROBE_DIALING)
        dial(probe);
    else
        look_again(probe);
}

struct probe *probe_new(struct backend *backend, const struct probe_role *role, uint32_t interval)
{
    static uint64_t last_start; /* in units of 1 / STARTS_PER_MS */
    struct conductor *conductor = backend->service->conductor;
    struct probe *probe = must_calloc(1, sizeof(*probe));

    conductor->probes++;
    probe->backend = backend;
    probe->role = role;
    probe->timer.fire = on_timer;
    last_start = MAX(last_start + 1, conductor->loop.now * STARTS_PER_MS);
    set_timer(probe, (last_start / STARTS_PER_MS - conductor->loop.now) % MAX(interval, 1));
    return probe;
}

void probe_free(struct probe *probe)
{
    hang_up(probe);
    timer_set(&conductor_of(probe)->loop, &probe->timer, NEVER);
    conductor_of(probe)->probes--;
    free(probe);
}

void probe_due_in(struct probe *probe, uint32_t interval, uint32_t jitter_percent)
{
    uint64_t spread = (uint64_t)interval * jitter_percent / 100;

    set_timer(probe, MAX(1, interval - spread + arc4random_uniform((uint32_t)(2 * spread + 1))));
}

void probe_due_within(struct probe *probe, uint32_t interval)
{
    if (probe->stage == PROBE_IDLE &&
        probe->timer.node.key > conductor_of(probe)->loop.now + interval)
        set_timer(probe, interval);
}

static void test_path(struct probe *probe)
{
    int error = dial_test_path(probe->backend->config.socket_path);

    if (error)
        fail(probe, error);
    else
        conclude(probe, PROBE_ANSWERED, NULL);
}

void probe_start(struct probe *probe, struct probe_exchange exchange)
{
    hang_up(probe);
    probe->request = must_calloc(exchange.request_size, 1);
    probe->exchange = exchange;
    probe->exchange.request = memcpy(probe->request, exchange.request, exchange.request_size);
    probe->reply = (struct reply){};
    probe->began = conductor_of(probe)->loop.now;
    probe->stage = PROBE_DIALING;
    if (exchange.wants == PROBE_SYN_ACK && probe->backend->config.socket_path)
        test_path(probe);
    else
        dial(probe);
}
