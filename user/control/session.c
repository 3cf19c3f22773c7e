#include "control/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "control/events.h"

static bool is_passing(int error)
{
    return error == EAGAIN || error == EINTR;
}

/* A full buffer and a last line without its newline count too. */
static bool has_line(const struct control_session *session)
{
    return memchr(session->input, '\n', session->input_size) ||
           session->input_size == sizeof(session->input) ||
           (session->input_ended && session->input_size);
}

static bool receive(struct control_session *session)
{
    ssize_t count = recv(session->fd, session->input + session->input_size,
                         sizeof(session->input) - session->input_size, 0);

    if (count < 0)
        return is_passing(errno);
    session->input_size += (size_t)count;
    session->input_ended = count == 0;
    return true;
}

static char *answer_line(struct control_session *session, const struct control_handlers *handlers)
{
    const char *newline = memchr(session->input, '\n', session->input_size);
    size_t length = newline ? (size_t)(newline - session->input) : session->input_size;
    size_t used = length + (newline != NULL);
    char *reply;

    if (length == sizeof(session->input)) {
        session->input_ended = true;
        reply = control_error(must_format("the request is longer than %d bytes", CONTROL_LINE_MAX));
    } else {
        reply = control_answer(handlers, &session->conversation, session->input, length);
    }
    if (conversation_is_waiting(&session->conversation)) {
        free(reply);
        return NULL;
    }
    session->input_size -= used;
    memmove(session->input, session->input + used, session->input_size);
    return reply;
}

static bool queue_line(struct control_session *session, const char *line)
{
    size_t length = strlen(line);

    return evbuffer_expand(session->output, length + 1) == 0 &&
           evbuffer_add(session->output, line, length) == 0 &&
           evbuffer_add(session->output, "\n", 1) == 0;
}

/* Takes over `line`, which may be NULL for nothing to say. */
static bool queue(struct control_session *session, char *line)
{
    AUTO_FREE char *owned = line;

    return !owned || queue_line(session, owned);
}

static size_t backlog(const struct control_session *session)
{
    return evbuffer_get_length(session->output);
}

static bool flush(struct control_session *session)
{
    struct evbuffer_iovec piece;

    while (backlog(session) && evbuffer_peek(session->output, -1, NULL, &piece, 1) > 0) {
        ssize_t count = send(session->fd, piece.iov_base, piece.iov_len, MSG_NOSIGNAL);

        if (count < 0)
            return is_passing(errno);
        evbuffer_drain(session->output, (size_t)count);
    }
    return true;
}

bool control_session_has_left(const struct control_session *session)
{
    return send(session->fd, "", 0, MSG_NOSIGNAL) < 0 && !is_passing(errno);
}

static short stream(struct control_session *session)
{
    if (!flush(session) || control_session_has_left(session))
        return 0;
    if (session->lost && !backlog(session)) {
        json_auto_t *gap = event_describe_gap(session->lost);

        if (!queue(session, must_exist(json_dumps(gap, JSON_COMPACT))))
            return 0;
        session->lost = 0;
    }
    return backlog(session) ? EV_WRITE : EV_TIMEOUT;
}

void control_session_publish(struct control_session *session, const char *line)
{
    /* In a burst the loop has had no turn to send, through no fault of the subscriber. */
    if (!session->lost && backlog(session) >= CONTROL_BACKLOG_MAX)
        flush(session);
    if (session->lost || backlog(session) >= CONTROL_BACKLOG_MAX || !queue_line(session, line))
        session->lost++;
}

short control_session_step(struct control_session *session, const struct control_handlers *handlers)
{
    if (!session->conversation.subscription.active && !backlog(session)) {
        if (!has_line(session) && !receive(session))
            return 0;
        if (has_line(session) && !queue(session, answer_line(session, handlers)))
            return 0;
    }
    if (session->conversation.subscription.active)
        return stream(session);
    if (conversation_is_waiting(&session->conversation))
        return control_session_has_left(session) ? 0 : EV_TIMEOUT;
    if (!flush(session))
        return 0;
    /* Waiting to write before the next request gives the rest of the loop its turn. */
    if (backlog(session) || has_line(session))
        return EV_WRITE;
    return session->input_ended ? 0 : EV_READ;
}

void control_session_open(struct control_session *session, int fd)
{
    *session = (struct control_session){.fd = fd, .output = must_exist(evbuffer_new())};
}

void control_session_close(struct control_session *session)
{
    flush(session);
    evbuffer_free(session->output);
    close(session->fd);
}
