#include "client.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "base/memory.h"

static void bind_source(const struct options *options, int fd, uint64_t turn, unsigned port_offset)
{
    struct endpoint source = {};
    union socket_address address;

    if (options->source_count)
        source.address = options->sources[turn % options->source_count];
    else if (address_is_ipv4(&options->endpoint.address))
        source.address = address_from_ipv4(INADDR_ANY);
    if (options->source_port)
        source.port = htons(options->source_port + port_offset);
    socket_enable(fd, SOL_SOCKET, SO_REUSEADDR);
    socket_enable(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT);

    socklen_t size = endpoint_to_socket(&source, &address);
    must(bind(fd, &address.any, size), "bind");
}

int client_socket(const struct options *options, uint64_t turn, unsigned port_offset)
{
    int family = address_family(&options->endpoint.address);
    int fd = must(socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");

    socket_enable(fd, IPPROTO_TCP, TCP_NODELAY);
    if (options->source_count || options->source_port)
        bind_source(options, fd, turn, port_offset);
    return fd;
}

int client_connect(const struct options *options, int fd)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(&options->endpoint, &address);

    return connect(fd, &address.any, size) == 0 || errno == EINPROGRESS ? 0 : -errno;
}

int client_await(const struct options *options, int fd, int events)
{
    struct pollfd waiter = {.fd = fd, .events = (short)events};
    int timeout = options->timeout_ms ? (int)options->timeout_ms : -1;

    return must(poll(&waiter, 1, timeout), "poll") ? 0 : -ETIMEDOUT;
}

int client_await_connected(const struct options *options, int fd)
{
    int error = client_await(options, fd, POLLOUT);

    return error ? error : socket_error(fd);
}

int client_await_line(const struct options *options, int fd, struct line *line)
{
    int result;

    while ((result = line_receive(fd, line)) == -EAGAIN) {
        int error = client_await(options, fd, POLLIN);

        if (error)
            return error;
    }
    if (result == 0)
        return -ENODATA;
    return result < 0 ? result : 0;
}

int client_run_stream(const struct options *options, int fd, struct stream *stream, uint64_t limit)
{
    while (stream_progress(stream) <= limit) {
        int events = stream_step(stream, fd);

        if (events <= 0)
            return events;

        int error = client_await(options, fd, events);
        if (error)
            return error;
    }
    return 0;
}

struct stream *client_stream(const struct options *options)
{
    return stream_new(options->up, options->down, options->first == FIRST_SERVER);
}

int client_request_stream(const struct options *options, int fd)
{
    return line_send(fd, "stream %" PRIu64 " %" PRIu64 " %d", options->up, options->down,
                     options->first);
}

static cpu_set_t usable_cpus(void)
{
    cpu_set_t cpus;

    must(sched_getaffinity(0, sizeof(cpus), &cpus), "sched_getaffinity");
    return cpus;
}

unsigned client_thread_count(const struct options *options)
{
    cpu_set_t cpus = usable_cpus();

    return options->threads ? (unsigned)options->threads : (unsigned)CPU_COUNT(&cpus);
}

struct thread {
    pthread_t handle;
    unsigned index;
    int cpu;
    pthread_barrier_t *start;
    void (*work)(unsigned thread, void *context);
    void *context;
};

static void *run_thread(void *argument)
{
    const struct thread *thread = argument;
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(thread->cpu, &only);
    must(sched_setaffinity(0, sizeof(only), &only), "sched_setaffinity");
    pthread_barrier_wait(thread->start);
    thread->work(thread->index, thread->context);
    return NULL;
}

void client_run_threads(unsigned count, void (*work)(unsigned thread, void *context), void *context)
{
    AUTO_FREE struct thread *threads = must_calloc(count, sizeof(*threads));
    cpu_set_t cpus = usable_cpus();
    pthread_barrier_t start;
    int cpu = -1;

    pthread_barrier_init(&start, NULL, count);
    for (unsigned i = 0; i < count; i++) {
        do
            cpu = (cpu + 1) % CPU_SETSIZE;
        while (!CPU_ISSET(cpu, &cpus));
        threads[i] = (struct thread){
            .index = i, .cpu = cpu, .start = &start, .work = work, .context = context};
        if (pthread_create(&threads[i].handle, NULL, run_thread, &threads[i]))
            errx(EXIT_FAILURE, "cannot start thread %u", i);
    }
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i].handle, NULL);
    pthread_barrier_destroy(&start);
}
