#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/spool.h"

#define LINE_SIZE 512
#define FLUSH_PATIENCE_MS 500

int log_failure(int error, const char *format, ...)
{
    char text[LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s%s%s\n", program_invocation_short_name, text, error ? ": " : "",
            error ? strerror(-error) : "");
    return error;
}

/* Two daemons share the log during a takeover, and a pipe keeps only short writes in one piece. */
static size_t whole_lines(const char *text, size_t size)
{
    const char *last = memrchr(text, '\n', MIN(size, PIPE_BUF));

    return last ? (size_t)(last + 1 - text) : size;
}

static void write_all(const char *text, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(STDERR_FILENO, text + done, whole_lines(text + done, size - done));

        if (count > 0)
            done += (size_t)count;
        else if (count < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else
            return;
    }
}

static void deliver(const char *text, size_t size, uint64_t dropped)
{
    write_all(text, size);
    if (!dropped)
        return;

    AUTO_FREE char *gap =
        must_format("%s: %" PRIu64 " lines of the log were dropped, since its reader fell behind\n",
                    program_invocation_short_name, dropped);

    write_all(gap, strlen(gap));
}

static struct spool spool = SPOOL_INITIALIZER("log", deliver);

static ssize_t enqueue(void *, const char *text, size_t size)
{
    spool_put(&spool, text, size);
    return (ssize_t)size;
}

void log_writer_open(void)
{
    stderr = must_exist(fopencookie(NULL, "w", (cookie_io_functions_t){.write = enqueue}));
    setlinebuf(stderr);
    atexit(log_writer_flush);
}

int log_writer_start(void)
{
    return spool_start(&spool);
}

int log_writer_restart(void)
{
    return spool_restart(&spool);
}

void log_writer_flush(void)
{
    fflush(stderr);
    spool_flush(&spool, FLUSH_PATIENCE_MS);
}
