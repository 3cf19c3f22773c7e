/*
 * One exchange of hashed streams. Prints "paused" when it waits halfway, and at the end "intact"
 * or an outcome_name(). That judges the download; the server's record judges the upload.
 */
#include "client.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

static int open_exchange(const struct options *options, int fd)
{
    struct line greeting = {};
    int error = client_connect(options, fd);

    if (!error)
        error = client_await_connected(options, fd);
    if (!error)
        error = line_send(fd, "id %s", options->name);
    if (!error)
        error = client_request_stream(options, fd);
    return error ? error : client_await_line(options, fd, &greeting);
}

static int pause_halfway(const struct options *options, int fd, struct stream *stream)
{
    int error = client_run_stream(options, fd, stream, (options->up + options->down) / 2);

    if (error)
        return error;
    puts("paused");
    must(fflush(stdout), "stdout");
    while (access(options->pause_until, F_OK) != 0)
        usleep(10000);
    return 0;
}

int run_transfer(const struct options *options)
{
    AUTO_CLOSE int fd = client_socket(options, 0, 0);
    AUTO_FREE struct stream *stream = client_stream(options);
    int error = open_exchange(options, fd);

    if (!error && options->pause_until)
        error = pause_halfway(options, fd, stream);
    if (!error)
        error = client_run_stream(options, fd, stream, UINT64_MAX);
    puts(error ? outcome_name(error) : "intact");
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
