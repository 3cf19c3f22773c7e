/* Small helpers for sockets. */
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

static inline int socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) ? -errno : 0;
}

/* For a call that has just failed: closes `fd`, if it is open, and returns that call's -errno. */
static inline int close_on_error(int fd)
{
    int error = -errno;

    if (fd >= 0)
        close(fd);
    return error;
}

/* Skips a datagram that cannot be sent, since the network could lose it too. */
static inline void socket_send_all(int fd, struct mmsghdr *messages, unsigned count)
{
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(fd, messages + done, count - done, 0);

        done += sent > 0 ? sent : 1;
    }
}
