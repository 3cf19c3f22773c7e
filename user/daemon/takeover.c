#include "daemon/takeover.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/pins.h"
#include "base/systemd.h"

/* New connections wait this long at worst for a successor that hangs. */
#define TIMEOUT_MS 3000
#define TIMEOUT_TICKETS_PER_MS 100
#define SUCCESSOR_TIMEOUT_MS 30000
#define BACKLOG 4

enum word {
    WORD_READY = 'R',
    WORD_YOURS = 'Y',
};

struct hello {
    uint32_t handover_format;
    uint32_t state_format;
    uint64_t network_namespace;
};

static struct hello own_hello(void)
{
    return (struct hello){HANDOVER_FORMAT, STATE_FORMAT, network_namespace_cookie()};
}

static int open_socket(const struct instance *instance, struct sockaddr_un *address, int flags)
{
    AUTO_FREE char *path = instance_file(instance, "next");

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path, sizeof(address->sun_path), "%s", path);

    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);

    return fd < 0 ? -errno : fd;
}

static int close_on_failure(int fd, bool failed)
{
    int error = -errno;

    if (!failed)
        return fd;
    close(fd);
    return error;
}

static void set_timeout(int socket, uint64_t milliseconds)
{
    struct timeval limit = {(time_t)(milliseconds / 1000),
                            (suseconds_t)(milliseconds % 1000 * 1000)};

    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

static int say(int socket, char word)
{
    return send(socket, &word, 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

static int await(int socket, char expected)
{
    char word = 0;

    if (TEMP_FAILURE_RETRY(recv(socket, &word, 1, 0)) < 0)
        return errno == EAGAIN ? -ETIMEDOUT : -errno;
    return word == expected ? 0 : -ECONNRESET;
}

int takeover_listen(const struct instance *instance)
{
    struct sockaddr_un address;
    int fd = open_socket(instance, &address, SOCK_NONBLOCK);

    if (fd < 0)
        return fd;
    unlink(address.sun_path);
    /* The file takes its mode from the socket. */
    return close_on_failure(fd, fchmod(fd, 0600) ||
                                    bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
                                    listen(fd, BACKLOG));
}

const char *takeover_check_hello(int socket)
{
    struct hello own = own_hello();
    struct hello other;

    if (recv(socket, &other, sizeof(other), MSG_DONTWAIT) != sizeof(other))
        return "the new daemon left";
    if (other.handover_format != own.handover_format || other.state_format != own.state_format)
        return "the new daemon asks for another format";
    return other.network_namespace == own.network_namespace
               ? NULL
               : "the new daemon is in another network namespace";
}

/* Returns only if the successor has died since it was ready. */
static int step_down(struct conductor *conductor, int socket)
{
    struct ucred successor = {};
    socklen_t size = sizeof(successor);

    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &successor, &size);
    port_supply_release_claims(&conductor->datapath.ports);

    int error = say(socket, WORD_YOURS);

    if (error)
        return error;
    systemd_notify("MAINPID=%d\nSTATUS=", successor.pid);
    log_line("handed over to process %d", successor.pid);
    systemd_flush();
    log_writer_flush();
    /* Everything that an orderly exit would clean up is now the successor's. */
    _exit(EXIT_SUCCESS);
}

int takeover_yield(struct conductor *conductor, int socket, struct handover_sockets sockets)
{
    struct handover stream;
    int error = handover_open(&stream);

    set_timeout(socket, TIMEOUT_MS + conductor->tickets.count / TIMEOUT_TICKETS_PER_MS);
    if (!error) {
        handover_save(conductor, sockets, &stream);
        error = handover_send(&stream, socket);
    }
    handover_close(&stream);
    error = error ?: await(socket, WORD_READY);
    return error ?: step_down(conductor, socket);
}

int takeover_connect(const struct instance *instance)
{
    struct sockaddr_un address;
    int fd = open_socket(instance, &address, 0);

    if (fd < 0)
        return fd;
    set_timeout(fd, SUCCESSOR_TIMEOUT_MS);
    return close_on_failure(fd, connect(fd, (struct sockaddr *)&address, sizeof(address)));
}

int takeover_receive(int socket, struct handover *stream)
{
    struct hello hello = own_hello();

    *stream = (struct handover){};
    if (send(socket, &hello, sizeof(hello), MSG_NOSIGNAL) < 0)
        return -errno;
    return handover_receive(stream, socket);
}

int takeover_commit(int socket)
{
    int error = say(socket, WORD_READY);

    if (error)
        return error;
    /* The old daemon may be stopped, and answer at any later time. */
    set_timeout(socket, 0);
    return await(socket, WORD_YOURS);
}
