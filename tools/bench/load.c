/*
 * Clients on real sockets, for trials of a fraction of a second. Prints its figures as JSON.
 *
 * Each client begins an operation when its last has ended, or with a RATE when the next is due.
 * Latency counts from that moment, so it includes the handshake and any delay in beginning.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/memory.h"
#include "generator.h"

#define USAGE                                                                                      \
    "usage: load connect|request|bulk|refused|query|hold IPV4 PORT CLIENTS SECONDS RATE "          \
    "[SOURCE...]"
#define THREADS_MAX 8
#define EVENTS_MAX 256
#define BUFFER_SIZE (256 << 10)
/* For a datagram's answer, and for what is under way when the time is up. */
#define PATIENCE (200 * MILLISECOND)
/* Latencies are kept to this many binary digits. */
#define PRECISION 9
#define BUCKETS (32 << PRECISION)

#define TEXT(literal) .request = (literal), .request_size = sizeof(literal) - 1
#define GET(path, headers) TEXT("GET " path " HTTP/1.1\r\nHost: bench\r\n" headers "\r\n")
#define QUERY_ID "\x12\x34"

static const struct kind {
    const char *name;
    const char *request;
    size_t request_size;
    bool persistent;
    bool datagram;
    bool in_megabytes;
} kinds[] = {
    {"connect", GET("/", "Connection: close\r\n")},
    {"request", GET("/", ""), .persistent = true},
    {"bulk", GET("/bulk", ""), .persistent = true, .in_megabytes = true},
    {"query", TEXT(QUERY_ID "\1\0\0\1\0\0\0\0\0\0\5bench\7example\0\0\1\0\1"), .datagram = true},
    {"refused", .persistent = false},
    {"hold", .persistent = true},
};

struct client {
    struct client *next_idle;
    uint64_t began;  /* 0 while idle */
    int64_t awaited; /* bytes of the response, once its head has come */
    int fd;
    bool asked;
    bool answered;
};

struct tally {
    uint64_t operations;
    uint64_t in_time;
    uint64_t slowest;
    uint64_t failed;
    uint64_t unanswered;
    uint32_t latencies[BUCKETS];
};

struct worker {
    pthread_t thread;
    struct client *clients;
    struct client *idle;
    uint64_t opened;
    uint64_t due;
    struct tally tally;
    int epoll;
    unsigned count;
    unsigned busy;
    char buffer[BUFFER_SIZE + 1];
};

static const struct kind *kind;
static struct sockaddr_in target;
static char **sources;
static unsigned source_count;
static uint64_t interval; /* between one worker's operations, or 0 */
static uint64_t counted_from;
static _Atomic uint64_t deadline;

static unsigned bucket_of(uint64_t nanoseconds)
{
    unsigned shift = 63 - __builtin_clzll(nanoseconds | 1 << PRECISION) - PRECISION;

    return MIN((shift << PRECISION) + (nanoseconds >> shift), BUCKETS - 1);
}

static double percentile_us(const struct tally *tally, double share)
{
    uint64_t total = 0;
    uint64_t nanoseconds = 0;
    uint64_t seen = 0;

    for (unsigned bucket = 0; bucket < BUCKETS; bucket++)
        total += tally->latencies[bucket];
    while ((double)(seen += tally->latencies[bucket_of(nanoseconds)]) < share * (double)total)
        nanoseconds += 1ULL << (MAX(bucket_of(nanoseconds) >> PRECISION, 1) - 1);
    return (double)nanoseconds / 1e3;
}

static struct sockaddr_in address_from(const char *text, uint16_t port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};

    if (inet_pton(AF_INET, text, &address.sin_addr) != 1)
        errx(2, "'%s' is no IPv4 address", text);
    return address;
}

static int open_socket(struct worker *worker, struct client *client, int flags)
{
    int fd =
        must(socket(AF_INET, flags | (kind->datagram ? SOCK_DGRAM : SOCK_STREAM), 0), "socket");
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.ptr = client}};

    client->fd = fd;
    if (source_count) {
        struct sockaddr_in source = address_from(sources[worker->opened++ % source_count], 0);

        setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
        must(bind(fd, (struct sockaddr *)&source, sizeof(source)), "bind");
    }
    if (connect(fd, (struct sockaddr *)&target, sizeof(target)) && errno != EINPROGRESS)
        return -errno;
    if (kind->request && !kind->datagram)
        event.events |= EPOLLOUT;
    return must(epoll_ctl(worker->epoll, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

static void count(struct tally *tally, uint64_t operations, uint64_t now)
{
    tally->operations += operations;
    tally->in_time += now >= counted_from && now < deadline ? operations : 0;
}

static void finish(struct worker *worker, struct client *client, int error)
{
    struct tally *tally = &worker->tally;
    bool succeeded = kind->request ? !error : error == ECONNREFUSED || error == ECONNRESET;
    uint64_t now = now_ns();

    tally->slowest = MAX(tally->slowest, now - client->began);
    if (succeeded) {
        tally->latencies[bucket_of(now - client->began)]++;
        count(tally, !kind->in_megabytes, now);
    } else {
        ++*(error == ETIMEDOUT ? &tally->unanswered : &tally->failed);
    }
    if (!succeeded || !kind->persistent) {
        close(client->fd);
        client->fd = -1;
    }
    *client = (struct client){.next_idle = worker->idle, .fd = client->fd};
    worker->idle = client;
    worker->busy--;
}

static void ask(struct worker *worker, struct client *client)
{
    client->asked = true;
    if (send(client->fd, kind->request, kind->request_size, MSG_NOSIGNAL) < 0)
        finish(worker, client, errno);
}

static void begin(struct worker *worker, uint64_t when)
{
    struct client *client = worker->idle;
    bool ready = client->fd >= 0 || kind->datagram;
    int error = client->fd < 0 ? open_socket(worker, client, SOCK_NONBLOCK) : 0;

    worker->idle = client->next_idle;
    worker->busy++;
    client->began = when;
    if (error)
        finish(worker, client, -error);
    else if (ready)
        ask(worker, client);
}

/* Returns the size of the whole response, or -1 if this does not begin a good one. */
static int64_t response_size(char *start, size_t size)
{
    static const char length_header[] = "Content-Length:";

    if (kind->datagram) {
        bool has_answer = size > kind->request_size && !memcmp(start, QUERY_ID, 2) && start[7];

        return has_answer ? (int64_t)size : -1;
    }
    start[size] = '\0';

    const char *length = strstr(start, length_header);
    const char *end = strstr(start, "\r\n\r\n");

    if (!length || !end || strncmp(start, "HTTP/1.1 200", strlen("HTTP/1.1 200")) != 0)
        return -1;
    return end + 4 - start + strtol(length + strlen(length_header), NULL, 10);
}

/* Returns an error, 0 when the operation is complete, or EAGAIN. */
static int receive(struct worker *worker, struct client *client, bool ending)
{
    for (;;) {
        ssize_t size = recv(client->fd, worker->buffer, BUFFER_SIZE, 0);

        if (size <= 0)
            return size ? errno : client->answered && !client->awaited ? 0 : EPROTO;
        if (!client->answered)
            client->awaited = response_size(worker->buffer, size);
        client->answered = true;
        client->awaited -= size;
        if (kind->in_megabytes)
            count(&worker->tally, size, now_ns());
        if (client->awaited < 0)
            return EPROTO;
        if (!client->awaited && (kind->persistent || kind->datagram))
            return 0;
        if (!client->awaited && !ending)
            return EAGAIN;
    }
}

static void on_event(struct worker *worker, struct client *client, uint32_t events)
{
    if (client->began && events & (EPOLLIN | EPOLLERR)) {
        int outcome = receive(worker, client, events & EPOLLRDHUP);

        if (outcome != EAGAIN)
            finish(worker, client, outcome);
    } else if (client->began && !client->asked) {
        ask(worker, client);
    }
}

static void give_up_before(struct worker *worker, uint64_t time)
{
    for (struct client *each = worker->clients; each < worker->clients + worker->count; each++)
        if (each->began && each->began < time)
            finish(worker, each, ETIMEDOUT);
}

/* Returns how long to wait for events. */
static uint64_t begin_what_is_due(struct worker *worker, uint64_t now)
{
    for (unsigned idle = worker->count - worker->busy; idle && worker->due <= now; idle--) {
        begin(worker, interval ? worker->due : now_ns());
        worker->due += interval;
    }
    return !worker->idle ? PATIENCE / 4 : worker->due > now ? worker->due - now : 0;
}

static void *work(void *context)
{
    struct worker *worker = context;
    struct epoll_event events[EVENTS_MAX];
    uint64_t reviewed = 0;

    for (uint64_t now; (now = now_ns()) < deadline + (worker->busy ? PATIENCE : 0);) {
        uint64_t wait = now < deadline ? begin_what_is_due(worker, now) : PATIENCE / 4;
        struct timespec timeout = {(time_t)(wait / SECOND), (long)(wait % SECOND)};
        int ready = epoll_pwait2(worker->epoll, events, EVENTS_MAX, &timeout, NULL);

        for (int i = 0; i < ready; i++)
            on_event(worker, events[i].data.ptr, events[i].events);
        if (kind->datagram && now > reviewed + PATIENCE / 4)
            give_up_before(worker, (reviewed = now) - PATIENCE);
    }
    give_up_before(worker, UINT64_MAX);
    return NULL;
}

static void prepare(struct worker *worker, unsigned clients)
{
    worker->epoll = must(epoll_create1(0), "epoll_create1");
    worker->clients = must_calloc(clients, sizeof(struct client));
    worker->count = clients;
    for (struct client *each = worker->clients; each < worker->clients + clients; each++) {
        *each = (struct client){.next_idle = worker->idle, .fd = -1};
        worker->idle = each;
        if (kind->persistent) {
            must(open_socket(worker, each, 0), "connect");
            must(fcntl(each->fd, F_SETFL, O_NONBLOCK), "fcntl");
        }
    }
}

static void add_tally(struct tally *sum, const struct tally *part)
{
    sum->operations += part->operations;
    sum->in_time += part->in_time;
    sum->slowest = MAX(sum->slowest, part->slowest);
    sum->failed += part->failed;
    sum->unanswered += part->unanswered;
    for (unsigned bucket = 0; bucket < BUCKETS; bucket++)
        sum->latencies[bucket] += part->latencies[bucket];
}

static void run(struct worker *workers, unsigned threads, double seconds)
{
    static struct tally sum;
    double unit = kind->in_megabytes ? 1e6 : 1;
    uint64_t start = now_ns();

    deadline = start + (uint64_t)(seconds * SECOND);
    /* Lasting connections need a moment to open their windows and be spread over threads. */
    counted_from = start + (kind->persistent ? (deadline - start) / 4 : 0);
    for (unsigned i = 0; i < threads; i++) {
        workers[i].due = start + i * interval / threads;
        errno = pthread_create(&workers[i].thread, NULL, work, &workers[i]);
        must(-errno, "pthread_create");
    }
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        add_tally(&sum, &workers[i].tally);
    }
    printf("{\"operations\": %f, \"rate\": %f, \"p50_us\": %f, \"p99_us\": %f, "
           "\"slowest_ms\": %f, \"failed\": %f, \"unanswered\": %f}\n",
           (double)sum.operations / unit,
           (double)sum.in_time / unit * SECOND / (double)(deadline - counted_from),
           percentile_us(&sum, 0.5), percentile_us(&sum, 0.99), (double)sum.slowest / MILLISECOND,
           (double)sum.failed, (double)sum.unanswered);
}

static void end_early(int)
{
    deadline = now_ns();
}

int main(int argc, char **argv)
{
    static struct worker workers[THREADS_MAX];

    for (size_t i = 0; argc > 6 && i < ARRAY_SIZE(kinds); i++)
        kind = strcmp(argv[1], kinds[i].name) ? kind : &kinds[i];
    if (!kind || number_from(argv[4]) < 1)
        errx(2, USAGE);

    unsigned clients = (unsigned)number_from(argv[4]);
    unsigned threads = MIN(MIN(clients, THREADS_MAX), sysconf(_SC_NPROCESSORS_ONLN));
    double seconds = number_from(argv[5]);
    double rate = number_from(argv[6]);

    target = address_from(argv[2], (uint16_t)number_from(argv[3]));
    interval = rate ? (uint64_t)(threads * 1e9 / rate) : 0;
    sources = argv + 7;
    source_count = argc - 7;
    prctl(PR_SET_TIMERSLACK, 1);
    for (unsigned i = 0; i < threads; i++)
        prepare(&workers[i], (clients + i) / threads);
    if (kind->persistent && !kind->request) {
        puts("holding");
        fflush(stdout);
        return (int)sleep((unsigned)seconds);
    }
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = end_early}, NULL);
    run(workers, threads, seconds);
    return EXIT_SUCCESS;
}
