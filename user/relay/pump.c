#include "relay/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

#define ROUNDS_PER_TURN 16

void pump_end_break(struct pump_end *end, int error)
{
    /* The kernel says EPIPE for a reset that came after the FIN. */
    end->got_fin |= error == EPIPE && !end->broken;
    end->broken = end->hung_up = end->readable = true;
}

int pump_end_note_events(struct pump_end *end, uint32_t events,
                         const struct pump_supplies *supplies)
{
    int error = 0;
    socklen_t size = sizeof(error);

    end->readable |= !!(events & (EPOLLIN | EPOLLPRI | EPOLLRDHUP | EPOLLHUP));
    end->writable |= !!(events & EPOLLOUT);
    end->hung_up |= !!(events & (EPOLLRDHUP | EPOLLHUP));
    end->urgent |= !!(events & EPOLLPRI);
    end->urgent_known = events & EPOLLIN && end->read_turn != supplies->turn;
    if (events & EPOLLERR && getsockopt(end->fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error)
        pump_end_break(end, error);
    return error;
}

static bool open_pipe(struct pump_supplies *supplies)
{
    unsigned left = *supplies->pipes_left;
    int fds[2];

    if (!left || !atomic_compare_exchange_strong(supplies->pipes_left, &left, left - 1))
        return false;
    if (pipe2(fds, O_NONBLOCK | O_CLOEXEC)) {
        ++*supplies->pipes_left;
        return false;
    }
    supplies->spare[supplies->spare_count++] = (struct pump_pipe){fds[0], fds[1]};
    return true;
}

static void close_pipe(struct pump_pipe pipe, struct pump_supplies *supplies)
{
    close(pipe.out);
    close(pipe.in);
    ++*supplies->pipes_left;
}

void pump_discard(struct pump *pump, struct pump_supplies *supplies)
{
    /* A pipe that is not empty holds one client's bytes, and must never serve another. */
    if (pump->has_pipe && !pump->size && supplies->spare_count < PUMP_SPARE_PIPES)
        supplies->spare[supplies->spare_count++] = pump->pipe;
    else if (pump->has_pipe)
        close_pipe(pump->pipe, supplies);
    free(pump->pending);
    *pump = (struct pump){.bulk = pump->bulk};
}

void pump_empty_pipe(struct pump *pump, struct pump_supplies *supplies)
{
    if (!pump->has_pipe)
        return;

    char *bytes = must_resize(NULL, pump->size, 1);
    ssize_t size = read(pump->pipe.out, bytes, pump->size);

    pump_discard(pump, supplies);
    pump->pending = bytes;
    pump->size = size > 0 ? (uint32_t)size : 0;
}

void pump_supplies_free(struct pump_supplies *supplies)
{
    while (supplies->spare_count)
        close_pipe(supplies->spare[--supplies->spare_count], supplies);
}

/* Returns how many bytes went. */
static size_t note_write(struct pump_end *to, ssize_t written)
{
    if (written >= 0)
        return (size_t)written;
    if (errno == EAGAIN)
        to->writable = false;
    else
        pump_end_break(to, errno);
    return 0;
}

static void write_pending(struct pump *pump, struct pump_end *to, struct pump_supplies *supplies)
{
    while (pump->size && to->writable && !to->broken) {
        size_t written =
            note_write(to, pump->has_pipe ? splice(pump->pipe.out, NULL, to->fd, NULL, pump->size,
                                                   SPLICE_F_NONBLOCK)
                                          : send(to->fd, pump->pending + pump->offset, pump->size,
                                                 MSG_NOSIGNAL | (pump->urgent ? MSG_OOB : 0)));

        pump->offset += written;
        pump->size -= written;
    }
    if (!pump->size || to->broken)
        pump_discard(pump, supplies);
}

static void note_empty_read(struct pump_end *from, ssize_t result)
{
    if (result == 0) {
        from->got_fin |= !from->broken;
        from->drained = true;
    } else if (errno == EAGAIN) {
        from->readable = false;
        from->drained = from->broken;
    } else {
        pump_end_break(from, errno);
        from->drained = true;
    }
}

static void splice_in(struct pump *pump, struct pump_end *from, struct pump_pipe pipe)
{
    ssize_t size = splice(from->fd, NULL, pipe.in, NULL, PUMP_BUFFER_SIZE, SPLICE_F_NONBLOCK);

    pump->pipe = pipe;
    pump->has_pipe = true;
    /* Zero can also mean an urgent mark, so the end of a stream is left for recv() to confirm. */
    if (size < 0 && (errno != EAGAIN || !from->hung_up))
        note_empty_read(from, size);
    else
        pump->bulk = size >= PUMP_BUFFER_SIZE / 4;
    pump->size = size > 0 ? (uint32_t)size : 0;
    from->bytes += pump->size;
}

/*
 * A read stops short of an urgent mark, but one that starts at a mark erases it. So the next byte
 * must have been seen by an event or a poll that came after the last read.
 */
static bool poll_for_urgent(struct pump_end *from)
{
    struct pollfd socket = {.fd = from->fd, .events = POLLIN | POLLPRI};

    if (from->urgent_known || from->hung_up)
        return true;
    from->readable = poll(&socket, 1, 0) != 0;
    from->urgent |= !!(socket.revents & POLLPRI);
    return from->readable;
}

static void copy(struct pump *pump, struct pump_end *from, struct pump_end *to, char *buffer)
{
    if (!poll_for_urgent(from))
        return;

    bool at_mark = from->urgent && sockatmark(from->fd) == 1;
    ssize_t size = recv(from->fd, buffer, at_mark ? 1 : PUMP_BUFFER_SIZE, 0);

    if (size <= 0) {
        note_empty_read(from, size);
        return;
    }
    from->bytes += (size_t)size;
    pump->bulk = size == PUMP_BUFFER_SIZE;
    /* A short read has emptied the socket, and new data will bring a new event. */
    from->readable = pump->bulk || from->hung_up || from->urgent;

    /* More bytes or the FIN follow at once, and can share a packet with these. */
    int more = from->hung_up && !from->broken ? MSG_MORE : 0;
    size_t written = note_write(
        to, send(to->fd, buffer, (size_t)size, MSG_NOSIGNAL | (at_mark ? MSG_OOB : more)));

    pump->size = (uint32_t)((size_t)size - written);
    pump->urgent = at_mark && pump->size;
    if (pump->size)
        pump->pending = memcpy(must_resize(NULL, pump->size, 1), buffer + written, pump->size);
}

bool pump_run(struct pump *pump, struct pump_end *from, struct pump_end *to,
              struct pump_supplies *supplies)
{
    for (int round = 0;; round++) {
        write_pending(pump, to, supplies);
        if (pump->size || to->broken)
            return false;
        if (from->drained)
            break;
        if (!from->readable || !to->writable)
            return false;
        if (round == ROUNDS_PER_TURN)
            return true;
        if (pump->bulk && !from->urgent && (supplies->spare_count || open_pipe(supplies)))
            splice_in(pump, from, supplies->spare[--supplies->spare_count]);
        else
            copy(pump, from, to, supplies->buffer);
        from->urgent_known = false;
        from->read_turn = supplies->turn;
    }
    if (from->got_fin && !to->shut) {
        to->shut = true;
        shutdown(to->fd, SHUT_WR);
    }
    return false;
}

void pump_absorb(struct pump_end *from, uint64_t most, struct pump_supplies *supplies)
{
    while (most && from->readable && !from->drained) {
        ssize_t size = recv(from->fd, supplies->buffer, MIN(most, PUMP_BUFFER_SIZE), 0);

        if (size <= 0) {
            note_empty_read(from, size);
            return;
        }
        from->bytes += (size_t)size;
        most -= (size_t)size;
    }
}
