#include "control/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "control/events.h"

static bool is_transient(int error)
{
    return error == EAGAIN || error == EINTR;
}

/* A full buffer and a last line without its newline count too. */
static bool has_line(const struct control_connection *connection)
{
    return memchr(connection->input, '\n', connection->input_size) ||
           connection->input_size == sizeof(connection->input) ||
           (connection->input_ended && connection->input_size);
}

static bool receive(struct control_connection *connection)
{
    ssize_t count = recv(connection->fd, connection->input + connection->input_size,
                         sizeof(connection->input) - connection->input_size, 0);

    if (count < 0)
        return is_transient(errno);
    connection->input_size += (size_t)count;
    connection->input_ended = count == 0;
    return true;
}

static char *answer_line(struct control_connection *connection,
                         const struct control_handlers *handlers)
{
    const char *newline = memchr(connection->input, '\n', connection->input_size);
    size_t length = newline ? (size_t)(newline - connection->input) : connection->input_size;
    size_t used = length + (newline != NULL);
    char *reply;

    if (length == sizeof(connection->input)) {
        connection->input_ended = true;
        reply = control_error(must_format("the request is longer than %d bytes", CONTROL_LINE_MAX));
    } else {
        reply = control_answer(handlers, &connection->state, connection->input, length);
    }
    if (client_is_waiting(&connection->state)) {
        free(reply);
        return NULL;
    }
    connection->input_size -= used;
    memmove(connection->input, connection->input + used, connection->input_size);
    return reply;
}

static bool queue_line(struct control_connection *connection, const char *line)
{
    size_t length = strlen(line);

    return evbuffer_expand(connection->output, length + 1) == 0 &&
           evbuffer_add(connection->output, line, length) == 0 &&
           evbuffer_add(connection->output, "\n", 1) == 0;
}

/* Takes ownership of `line`, which may be NULL for no reply. */
static bool queue(struct control_connection *connection, char *line)
{
    AUTO_FREE char *owned = line;

    return !owned || queue_line(connection, owned);
}

static size_t backlog(const struct control_connection *connection)
{
    return evbuffer_get_length(connection->output);
}

static bool flush(struct control_connection *connection)
{
    struct evbuffer_iovec piece;

    while (backlog(connection) && evbuffer_peek(connection->output, -1, NULL, &piece, 1) > 0) {
        ssize_t count = send(connection->fd, piece.iov_base, piece.iov_len, MSG_NOSIGNAL);

        if (count < 0)
            return is_transient(errno);
        evbuffer_drain(connection->output, (size_t)count);
    }
    return true;
}

bool control_connection_has_left(const struct control_connection *connection)
{
    return send(connection->fd, "", 0, MSG_NOSIGNAL) < 0 && !is_transient(errno);
}

static short stream(struct control_connection *connection)
{
    if (!flush(connection) || control_connection_has_left(connection))
        return 0;
    if (connection->lost && !backlog(connection)) {
        json_auto_t *gap = event_describe_gap(connection->lost);

        if (!queue(connection, must_exist(json_dumps(gap, JSON_COMPACT))))
            return 0;
        connection->lost = 0;
    }
    return backlog(connection) ? EV_WRITE : EV_TIMEOUT;
}

void control_connection_publish(struct control_connection *connection, const char *line)
{
    /* During a burst of events the loop has had no chance to send, so try before dropping any. */
    if (!connection->lost && backlog(connection) >= CONTROL_BACKLOG_MAX)
        flush(connection);
    if (connection->lost || backlog(connection) >= CONTROL_BACKLOG_MAX ||
        !queue_line(connection, line))
        connection->lost++;
}

short control_connection_step(struct control_connection *connection,
                              const struct control_handlers *handlers)
{
    if (!connection->state.subscribed && !backlog(connection)) {
        if (!has_line(connection) && !receive(connection))
            return 0;
        if (has_line(connection) && !queue(connection, answer_line(connection, handlers)))
            return 0;
    }
    if (connection->state.subscribed)
        return stream(connection);
    if (client_is_waiting(&connection->state))
        return control_connection_has_left(connection) ? 0 : EV_TIMEOUT;
    if (!flush(connection))
        return 0;
    /* Waiting to write before the next request gives the rest of the loop its turn. */
    if (backlog(connection) || has_line(connection))
        return EV_WRITE;
    return connection->input_ended ? 0 : EV_READ;
}

void control_connection_open(struct control_connection *connection, int fd)
{
    *connection = (struct control_connection){.fd = fd, .output = must_exist(evbuffer_new())};
}

void control_connection_close(struct control_connection *connection)
{
    flush(connection);
    evbuffer_free(connection->output);
    close(connection->fd);
}
