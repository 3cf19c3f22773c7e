/*
 * Threads that each open and close one connection after another. The totals:
 *
 *   connections           = served + abandoned + errors
 *   outcomes              the errors by outcome_name()
 *   slowest_connect_ms    until the handshake finished
 *   slowest_greeting_ms   until the server spoke
 */
#include "client.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

#define ABANDON_WITHIN_US 2000

struct churn {
    const struct options *options;
    uint64_t start;
    pthread_mutex_t lock;
    json_t *totals;
};

struct attempt {
    const struct options *options;
    unsigned short *random;
    int fd;
    bool abandoned;
    uint64_t connect_ms;
    uint64_t greeting_ms;
};

static uint64_t random_below(const struct attempt *attempt, uint64_t bound)
{
    return (uint64_t)nrand48(attempt->random) % bound;
}

/* A fixed port stays taken until the last connection's final ACK has come. */
static int connect_when_port_is_free(const struct attempt *attempt)
{
    const struct options *options = attempt->options;
    uint64_t start = now_ms();
    int error;

    while ((error = client_connect(options, attempt->fd)) == -EADDRNOTAVAIL &&
           options->source_port && (!options->timeout_ms || now_ms() - start < options->timeout_ms))
        usleep(200);
    return error;
}

static void abandon(struct attempt *attempt)
{
    attempt->abandoned = true;
    if (random_below(attempt, 4))
        usleep(random_below(attempt, ABANDON_WITHIN_US));
    if (random_below(attempt, 2))
        socket_abort(attempt->fd);
}

static int await_service(struct attempt *attempt)
{
    uint64_t start = now_ms();
    struct line greeting = {};
    int error = client_await_connected(attempt->options, attempt->fd);

    attempt->connect_ms = now_ms() - start;
    if (!error)
        error = line_send(attempt->fd, "id %s", attempt->options->name);
    if (!error)
        error = client_await_line(attempt->options, attempt->fd, &greeting);
    attempt->greeting_ms = now_ms() - start;
    return error;
}

static int exchange_streams(const struct attempt *attempt)
{
    AUTO_FREE struct stream *stream = client_stream(attempt->options);
    int error = client_request_stream(attempt->options, attempt->fd);

    return error ? error : client_run_stream(attempt->options, attempt->fd, stream, UINT64_MAX);
}

static int close_in_order(const struct attempt *attempt)
{
    enum first first = attempt->options->first;
    struct line surplus = {};
    int error = first == FIRST_CLIENT ? 0 : line_send(attempt->fd, "server-close");

    if (error)
        return error;
    if (first != FIRST_SERVER)
        shutdown(attempt->fd, SHUT_WR);
    error = client_await_line(attempt->options, attempt->fd, &surplus);
    if (error == -ENODATA)
        return 0;
    return error ? error : -EBADMSG;
}

static int run_attempt(struct attempt *attempt)
{
    const struct options *options = attempt->options;
    int error = connect_when_port_is_free(attempt);

    if (error)
        return error;
    if (random_below(attempt, 100) < options->abandon_percent) {
        abandon(attempt);
        return 0;
    }
    error = await_service(attempt);
    if (error)
        return error;
    if (options->hold_ms)
        usleep(random_below(attempt, options->hold_ms * 1000));
    if (random_below(attempt, 100) < options->reset_percent) {
        socket_abort(attempt->fd);
        return 0;
    }
    return options->up || options->down ? exchange_streams(attempt) : close_in_order(attempt);
}

static void add_one(json_t *object, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(object, key));

    json_object_set_new(object, key, json_integer(count + 1));
}

static void keep_highest(json_t *object, const char *key, uint64_t value)
{
    json_t *highest = json_object_get(object, key);

    if ((json_int_t)value > json_integer_value(highest))
        json_integer_set(highest, (json_int_t)value);
}

static void count(struct churn *churn, const struct attempt *attempt, int error)
{
    pthread_mutex_lock(&churn->lock);
    add_one(churn->totals, "connections");
    if (error) {
        add_one(churn->totals, "errors");
        add_one(json_object_get(churn->totals, "outcomes"), outcome_name(error));
    } else {
        add_one(churn->totals, attempt->abandoned ? "abandoned" : "served");
    }
    keep_highest(churn->totals, "slowest_connect_ms", attempt->connect_ms);
    keep_highest(churn->totals, "slowest_greeting_ms", attempt->greeting_ms);
    pthread_mutex_unlock(&churn->lock);
}

static bool goes_on(const struct churn *churn, uint64_t done)
{
    const struct options *options = churn->options;

    return options->seconds ? now_ms() - churn->start < options->seconds * 1000
                            : done < options->count;
}

static void work(unsigned thread, void *context)
{
    struct churn *churn = context;
    unsigned short random[3] = {1, thread, thread};

    for (uint64_t done = 0; goes_on(churn, done); done++) {
        AUTO_CLOSE int fd = client_socket(churn->options, thread + done, thread);
        struct attempt attempt = {.options = churn->options, .random = random, .fd = fd};
        int error = run_attempt(&attempt);

        count(churn, &attempt, error);
    }
}

int run_churn(const struct options *options)
{
    json_auto_t *totals =
        json_pack("{si si si si s{} si si}", "connections", 0, "served", 0, "abandoned", 0,
                  "errors", 0, "outcomes", "slowest_connect_ms", 0, "slowest_greeting_ms", 0);
    struct churn churn = {
        .options = options, .start = now_ms(), .lock = PTHREAD_MUTEX_INITIALIZER, .totals = totals};

    client_run_threads(client_thread_count(options), work, &churn);
    must(json_dumpf(totals, stdout, 0), "stdout");
    putchar('\n');
    return EXIT_SUCCESS;
}
