#include "base/systemd.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/spool.h"

#define MESSAGE_SIZE 256
#define FLUSH_PATIENCE_MS 10000
#define REPARENT_POLL_US 1000

static bool is_in_unit(void)
{
    return getenv("NOTIFY_SOCKET");
}

/*
 * systemd decides once, on reading MAINPID, whether the process is its child. If not, it does not
 * wait for it at a stop, and SIGKILL follows SIGTERM at once. An orphan is its child.
 */
int systemd_become_child(void)
{
    const char *started = getenv("SYSTEMD_EXEC_PID");
    pid_t self = getpid();

    if (!is_in_unit() || !started || strtol(started, NULL, 10) == self)
        return 0;

    pid_t child = fork();

    if (child < 0)
        return -errno;
    if (child)
        _exit(EXIT_SUCCESS);
    while (getppid() == self)
        usleep(REPARENT_POLL_US);
    return 0;
}

/* Each message ends in a NUL. */
static void deliver(const char *text, size_t size, uint64_t)
{
    for (size_t at = 0; at < size; at += strlen(text + at) + 1)
        sd_notify(false, text + at);
}

static struct spool spool = SPOOL_INITIALIZER("notify", deliver);

int systemd_start(void)
{
    return is_in_unit() ? spool_start(&spool) : 0;
}

void systemd_notify(const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;

    if (!is_in_unit())
        return;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    spool_put(&spool, message, strlen(message) + 1);
}

void systemd_flush(void)
{
    spool_flush(&spool, FLUSH_PATIENCE_MS);
}
