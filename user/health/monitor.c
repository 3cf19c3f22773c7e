#include "health/monitor.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "net/udp_errors.h"
#include "net/wire.h"

#define STARTS_PER_MS 8
#define CLOSE_TIMEOUT_MS 500
#define POLL_MS_MOST 50
#define DATAGRAM_TRIES 5

static void set_timer(struct monitor *monitor, uint64_t delay)
{
    timer_set(monitor->loop, &monitor->timer, monitor->loop->now + delay);
}

static struct tuple ends_of(const struct monitor *monitor)
{
    union socket_address near = {};
    socklen_t size = sizeof(near);

    getsockname(monitor->fd, &near.any, &size);

    struct endpoint local = endpoint_from_socket(&near);

    return (struct tuple){monitor->target.destination.endpoint.address, local.address,
                          monitor->target.destination.endpoint.port, local.port, IPPROTO_TCP};
}

static bool has_syn_ack(const struct monitor *monitor)
{
    return monitor->stage == MONITOR_CONNECTING && monitor->exchange.wants == MONITOR_SYN_ACK &&
           half_open_was_answered(monitor->fd);
}

/* Our socket never saw the SYN-ACK, so closing it would leave the server waiting for an ACK. */
static void reset_half_open(const struct monitor *monitor)
{
    struct tuple ends = ends_of(monitor);
    struct bare_segment reset = {.flags = FLAG_RST};

    if (half_open_next_sequence(monitor->fd, &reset.seq))
        wire_send_segment(&ends, 0, reset);
}

static void hang_up(struct monitor *monitor)
{
    if (monitor->event)
        event_free(monitor->event);
    if (has_syn_ack(monitor))
        reset_half_open(monitor);
    if (monitor->stage > MONITOR_DIALING)
        close(monitor->fd);
    free(monitor->request);
    monitor->request = NULL;
    monitor->event = NULL;
    monitor->stage = MONITOR_IDLE;
}

void monitor_finish(struct monitor *monitor)
{
    hang_up(monitor);
    monitor->handlers->on_over(monitor);
}

void monitor_conclude(struct monitor *monitor, enum monitor_outcome outcome, const char *fault)
{
    monitor->handlers->on_result(monitor, outcome, fault);
    monitor_finish(monitor);
}

static void fail(struct monitor *monitor, int error)
{
    /* These two come from a backend that took the connection and has ended it already. */
    bool connected = monitor->stage == MONITOR_READING || error == -ECONNRESET || error == -EPIPE;
    bool shortage = error_is_local_shortage(error, monitor->target.lacks_route);
    enum monitor_outcome outcome = connected ? MONITOR_UNANSWERED : MONITOR_REFUSED;

    monitor_conclude(monitor, shortage ? MONITOR_SKIPPED : outcome, strerror(-error));
}

/* The backend counts the connection until it has closed its end, and logs a reset as an error. */
static void succeed(struct monitor *monitor)
{
    monitor->handlers->on_result(monitor, MONITOR_ANSWERED, NULL);
    monitor->stage = MONITOR_CLOSING;
    shutdown(monitor->fd, SHUT_WR);
    set_timer(monitor, CLOSE_TIMEOUT_MS);
}

static uint64_t deadline_of(const struct monitor *monitor)
{
    return monitor->began + monitor->exchange.timeout + 1;
}

/* No event tells of a SYN-ACK that was dropped, or of room in a Unix socket's queue. */
static void set_next_look(struct monitor *monitor)
{
    uint64_t now = monitor->loop->now;
    uint64_t delay = deadline_of(monitor) - now;

    if (monitor->exchange.wants == MONITOR_DATAGRAM)
        delay = MIN(delay, monitor->exchange.timeout / DATAGRAM_TRIES + 1);
    else if (monitor->exchange.wants == MONITOR_SYN_ACK || monitor->stage == MONITOR_DIALING)
        delay = MIN(delay, MIN((now - monitor->began) / 2 + 1, POLL_MS_MOST));
    set_timer(monitor, delay);
}

static void on_event(evutil_socket_t, short, void *context);

static void await(struct monitor *monitor, enum monitor_stage stage, short what)
{
    if (monitor->event)
        event_free(monitor->event);
    monitor->stage = stage;
    monitor->event = event_new(monitor->loop->base, monitor->fd, what, on_event, monitor);
    if (!monitor->event || event_add(monitor->event, NULL))
        fail(monitor, -ENOMEM);
}

/* Version 2 has a command for the gateway's own connections. Version 1 wants their real ends. */
static size_t write_proxy_header(const struct monitor *monitor, char *header)
{
    if (monitor->exchange.proxy != PROXY_V1 || monitor->target.destination.socket_path)
        return proxy_header_write(monitor->exchange.proxy, NULL, header);

    struct tuple ends = ends_of(monitor);
    struct tuple as_client = {ends.local, ends.remote, ends.local_port, ends.remote_port,
                              IPPROTO_TCP};

    return proxy_header_write(PROXY_V1, &as_client, header);
}

static int send_request(const struct monitor *monitor)
{
    char header[PROXY_HEADER_WRITE_MAX];
    struct iovec parts[] = {{header, write_proxy_header(monitor, header)},
                            {monitor->request, monitor->exchange.request_size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};

    if (!monitor->exchange.request_size)
        return 0;
    return sendmsg(monitor->fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void on_connected(struct monitor *monitor)
{
    int pending = 0;
    socklen_t size = sizeof(pending);

    getsockopt(monitor->fd, SOL_SOCKET, SO_ERROR, &pending, &size);

    int error = pending ? -pending : send_request(monitor);

    if (error)
        fail(monitor, error);
    else if (monitor->exchange.wants == MONITOR_SYN_ACK)
        monitor_conclude(monitor, MONITOR_ANSWERED, NULL);
    else
        await(monitor, MONITOR_READING, EV_READ | EV_PERSIST);
}

static void read_line(struct monitor *monitor)
{
    struct reply *reply = &monitor->reply;
    char bytes[REPLY_MAX];
    ssize_t got = recv(monitor->fd, bytes, sizeof(bytes), 0);

    if (got < 0 && errno == EAGAIN)
        return;
    if (got > 0
            ? reply_add(reply, monitor->exchange.wants == MONITOR_HTTP_STATUS, bytes, (size_t)got)
            : reply->size && !reply->in_interim)
        succeed(monitor);
    else if (got < 0)
        fail(monitor, -errno);
    else if (got == 0)
        monitor_conclude(monitor, MONITOR_UNANSWERED, "closed without an answer");
}

static void read_datagram(struct monitor *monitor)
{
    ssize_t got = recv(monitor->fd, monitor->reply.line, sizeof(monitor->reply.line), 0);

    if (got >= 0) {
        monitor->reply.size = (size_t)got;
        monitor_conclude(monitor, MONITOR_ANSWERED, NULL);
    } else if (errno != EAGAIN) {
        fail(monitor, -errno);
    }
}

static void read_to_end(struct monitor *monitor)
{
    static char discarded[1 << 16];
    ssize_t got = recv(monitor->fd, discarded, sizeof(discarded), 0);

    if (got == 0 || (got < 0 && errno != EAGAIN))
        monitor_finish(monitor);
}

static void on_event(evutil_socket_t, short, void *context)
{
    struct monitor *monitor = context;

    loop_read_clock(monitor->loop);
    if (monitor->stage == MONITOR_CONNECTING)
        on_connected(monitor);
    else if (monitor->exchange.wants == MONITOR_DATAGRAM)
        read_datagram(monitor);
    else if (monitor->stage == MONITOR_READING)
        read_line(monitor);
    else
        read_to_end(monitor);
}

static int open_socket(const struct destination *destination, enum monitor_answer wants)
{
    if (wants == MONITOR_SYN_ACK)
        return dial_tcp(destination, ACK_NEVER);
    if (wants != MONITOR_DATAGRAM)
        return dial_tcp(destination, ACK_AT_ONCE);

    int fd = dial_udp(destination);

    if (fd >= 0)
        udp_hear_errors(fd);
    return fd;
}

static void dial(struct monitor *monitor)
{
    monitor->fd = monitor->target.lacks_source
                      ? -EADDRNOTAVAIL
                      : open_socket(&monitor->target.destination, monitor->exchange.wants);
    if (monitor->fd == -EBUSY) {
        set_next_look(monitor);
    } else if (monitor->fd < 0) {
        fail(monitor, monitor->fd);
    } else {
        monitor->began = monitor->loop->now;
        monitor->stage = MONITOR_CONNECTING;
        set_next_look(monitor);
        await(monitor, MONITOR_CONNECTING, EV_WRITE);
    }
}

static void time_out(struct monitor *monitor)
{
    if (monitor->loop->now > deadline_of(monitor) + LATE_TIMER_MS)
        monitor_conclude(monitor, MONITOR_SKIPPED, "the daemon was held up");
    else if (monitor->stage == MONITOR_READING)
        monitor_conclude(monitor, MONITOR_UNANSWERED, "no answer in time");
    else
        monitor_conclude(monitor, MONITOR_IGNORED, "no connection in time");
}

static void look_again(struct monitor *monitor)
{
    bool repeats = monitor->exchange.wants == MONITOR_DATAGRAM && monitor->stage == MONITOR_READING;
    int error = repeats ? send_request(monitor) : 0;

    if (error)
        fail(monitor, error);
    else
        set_next_look(monitor);
}

static void on_timer(struct timer *timer)
{
    struct monitor *monitor = CONTAINER_OF(timer, struct monitor, timer);

    if (monitor->stage == MONITOR_IDLE)
        monitor->handlers->on_due(monitor);
    else if (monitor->stage == MONITOR_CLOSING)
        monitor_finish(monitor);
    else if (has_syn_ack(monitor))
        monitor_conclude(monitor, MONITOR_ANSWERED, NULL);
    else if (monitor->loop->now >= deadline_of(monitor))
        time_out(monitor);
    else if (monitor->stage == MONITOR_DIALING)
        dial(monitor);
    else
        look_again(monitor);
}

struct monitor *monitor_new(struct loop *loop, const struct monitor_handlers *handlers, void *owner,
                            uint32_t interval)
{
    static uint64_t last_start; /* in units of 1 / STARTS_PER_MS */
    struct monitor *monitor = must_calloc(1, sizeof(*monitor));

    *monitor = (struct monitor){
        .loop = loop, .owner = owner, .handlers = handlers, .timer.fire = on_timer};
    loop->descriptors_used++;
    last_start = MAX(last_start + 1, loop->now * STARTS_PER_MS);
    set_timer(monitor, (last_start / STARTS_PER_MS - loop->now) % MAX(interval, 1));
    return monitor;
}

void monitor_free(struct monitor *monitor)
{
    if (!monitor)
        return;
    hang_up(monitor);
    timer_set(monitor->loop, &monitor->timer, NEVER);
    monitor->loop->descriptors_used--;
    free(monitor);
}

void monitor_due_in(struct monitor *monitor, uint32_t interval, uint32_t jitter_percent)
{
    uint64_t spread = (uint64_t)interval * jitter_percent / 100;

    set_timer(monitor, MAX(1, interval - spread + arc4random_uniform((uint32_t)(2 * spread + 1))));
}

void monitor_due_within(struct monitor *monitor, uint32_t interval)
{
    if (monitor->stage == MONITOR_IDLE && monitor->timer.node.key > monitor->loop->now + interval)
        set_timer(monitor, interval);
}

static void test_path(struct monitor *monitor)
{
    int error = dial_test_path(monitor->target.destination.socket_path);

    if (error)
        fail(monitor, error);
    else
        monitor_conclude(monitor, MONITOR_ANSWERED, NULL);
}

void monitor_start(struct monitor *monitor, struct monitor_target target,
                   struct monitor_exchange exchange)
{
    hang_up(monitor);
    monitor->request = must_calloc(exchange.request_size, 1);
    monitor->target = target;
    if (exchange.port)
        monitor->target.destination.endpoint.port = htons((uint16_t)exchange.port);
    monitor->exchange = exchange;
    monitor->exchange.request = memcpy(monitor->request, exchange.request, exchange.request_size);
    monitor->reply = (struct reply){};
    monitor->began = monitor->loop->now;
    monitor->stage = MONITOR_DIALING;
    if (exchange.wants == MONITOR_SYN_ACK && monitor->target.destination.socket_path)
        test_path(monitor);
    else
        dial(monitor);
}
