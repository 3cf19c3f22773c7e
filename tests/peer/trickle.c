/*
 * Clients that arrive evenly, --count a second for --seconds, whatever becomes of the others. Each
 * prints "served" or an outcome_name(), and the millisecond at which it was due.
 */
#include "client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

static void arrive(unsigned client, void *context)
{
    const struct options *options = context;
    uint64_t due_ms = client * 1000 / options->count;
    struct line greeting = {};

    usleep(due_ms * 1000);

    AUTO_CLOSE int fd = client_socket(options, client, client);
    int error = client_connect(options, fd);

    error = error ? error : client_await_connected(options, fd);
    error = error ? error : client_await_line(options, fd, &greeting);
    printf("%s %" PRIu64 "\n", error ? outcome_name(error) : "served", due_ms);
}

int run_trickle(const struct options *options)
{
    client_run_threads(options->count * options->seconds, arrive, (void *)options);
    return EXIT_SUCCESS;
}
