#include "client.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "cli.h"
#include "control/protocol.h"

#define ANSWER_SECONDS 5
#define ATTEMPTS_MAX 5
#define CURSOR_ROOM sizeof(",\"cursor\":4294967295")

struct connection {
    const struct query *query;
    const char *path;
    FILE *replies;
    bool was_read; /* the daemon may have acted */
};

json_t *request_make(const char *command, ...)
{
    json_t *request = json_pack("{s:s}", "command", command);
    const char *name;
    va_list pairs;

    va_start(pairs, command);
    while (request && (name = va_arg(pairs, const char *))) {
        const char *text = va_arg(pairs, const char *);

        if (text && json_object_set_new(request, name, json_string(text)) < 0) {
            json_decref(request);
            request = NULL;
        }
    }
    va_end(pairs);
    return request;
}

json_t *request_brief_status(const char *service_or_null)
{
    json_t *request = request_make("status", "service", service_or_null, NULL);

    json_object_set_new(request, "brief", json_true());
    return request;
}

static int connect_to(int fd, const char *path)
{
    struct sockaddr_un address;
    int result = control_address(path, &address);

    if (result == 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    return result;
}

static bool means_no_daemon(int result)
{
    return result == -ENOENT || result == -ECONNREFUSED;
}

static bool means_hang_up(int result)
{
    return result == -ENODATA || result == -ECONNRESET || result == -EPIPE;
}

static char *explain(const struct query *query, const char *path, int result)
{
    if (means_no_daemon(result))
        return must_format("no daemon is running for instance %s (nothing listens on %s)",
                           query->instance->name, path);
    if (result == -EACCES)
        return must_format("permission denied on %s; it is for root, the daemon's user and its "
                           "ControlGroup",
                           path);
    if (result == -EAGAIN)
        return must_format("the daemon does not answer on %s after %d s; if it is stopped or "
                           "busy, it may still carry out the request",
                           path, query->timeout_seconds ?: ANSWER_SECONDS);
    if (means_hang_up(result))
        return must_format("the daemon closed %s before it had answered%s", path,
                           query->once_only ? "; it may have carried out the request" : "");
    if (result == -EBADMSG)
        return must_format("what answers on %s is not penstockd", path);
    return must_format("cannot talk to the daemon on %s: %s", path, strerror(-result));
}

static int set_timeout(int fd, int seconds)
{
    const struct timeval timeout = {.tv_sec = seconds};

    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0)
        return -errno;
    return 0;
}

/* A user with no daemon of their own probably means root's, and should hear what keeps them out. */
static int connect_to_daemon(int fd, const struct instance *instance, const char **path)
{
    int result = connect_to(fd, *path);

    if (!means_no_daemon(result) || strcmp(*path, instance->system_socket_path) == 0)
        return result;
    int system_result = connect_to(fd, instance->system_socket_path);

    if (means_no_daemon(system_result))
        return result;
    *path = instance->system_socket_path;
    return system_result;
}

static int connection_open(struct connection *connection)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    connection->replies = fd < 0 ? NULL : fdopen(fd, "r");
    if (!connection->replies)
        return -errno;
    return set_timeout(fd, connection->query->timeout_seconds ?: ANSWER_SECONDS)
               ?: connect_to_daemon(fd, connection->query->instance, &connection->path);
}

/* A successful reply in printable ASCII can go to a terminal without being parsed. */
static bool is_plain_and_good(const char *line)
{
    const char *c = line;

    while (*c >= ' ' && *c <= '~')
        c++;
    return *c == '\n' && strncmp(line, CONTROL_GOOD_REPLY, strlen(CONTROL_GOOD_REPLY)) == 0;
}

/* Closing a Unix socket with bytes unread resets it, which shows that the request was not read. */
static int exchange(struct connection *connection, const json_t *request, json_t **reply)
{
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
    AUTO_FREE char *line = must_format("%s\n", text);
    AUTO_FREE char *answer = NULL;
    size_t size = 0;

    // NOLINTNEXTLINE(clang-analyzer-unix.Stream): it supposes that fdopen fails with errno 0
    if (send(fileno(connection->replies), line, strlen(line), MSG_NOSIGNAL) < 0)
        return -errno;
    ssize_t length = getline(&answer, &size, connection->replies);
    int result = ferror(connection->replies) ? -errno : 0;

    connection->was_read |= result != -ECONNRESET;
    if (result < 0)
        return result;
    if (length <= 0 || answer[length - 1] != '\n')
        return -ENODATA; // NOLINT(clang-analyzer-unix.Malloc): AUTO_FREE frees it
    if (connection->query->verbatim && is_plain_and_good(answer)) {
        *connection->query->verbatim = answer;
        answer = must_format(CONTROL_GOOD_REPLY "}");
    }
    *reply = json_loads(answer, 0, NULL);
    return json_is_boolean(json_object_get(*reply, "ok")) ? 0 : -EBADMSG;
}

/* A cursor holds for one daemon only, so all the pages come over one connection. */
static int gather_pages(struct connection *connection, const json_t *request, json_t **reply)
{
    json_auto_t *next = json_deep_copy(request);
    int result = exchange(connection, request, reply);

    while (result == 0 && json_integer_value(json_object_get(*reply, "cursor"))) {
        json_auto_t *earlier = *reply;
        json_t *gathered = json_object_get(earlier, "connections");

        *reply = NULL;
        json_object_set(next, "cursor", json_object_get(earlier, "cursor"));
        result = exchange(connection, next, reply);
        json_array_extend(gathered, json_object_get(*reply, "connections"));
        json_object_set(*reply, "connections", gathered);
    }
    return result;
}

static char *refusal_in(const json_t *reply)
{
    const char *error = json_string_value(json_object_get(reply, "error"));

    if (json_is_true(json_object_get(reply, "ok")))
        return NULL;
    return must_format("%s", error ?: "the daemon refused, and gave no reason");
}

static char *attempt(const struct query *query, json_t **reply, bool *worth_repeating)
{
    struct connection connection = {.query = query, .path = query->instance->socket_path};
    int result = connection_open(&connection) ?: gather_pages(&connection, query->request, reply);

    if (result == 0 && query->stream)
        result = set_timeout(fileno(connection.replies), 0);
    char *fault = result < 0 ? explain(query, connection.path, result) : refusal_in(*reply);

    *worth_repeating = means_hang_up(result) && !(query->once_only && connection.was_read);
    if (!fault && query->stream)
        *query->stream = connection.replies;
    else if (connection.replies)
        fclose(connection.replies);
    return fault;
}

char *ask(const struct query *query, json_t **reply)
{
    bool worth_repeating = true;
    char *fault = NULL;

    *reply = NULL;
    if (!query->request)
        return must_format("an argument is not valid UTF-8");
    if (json_dumpb(query->request, NULL, 0, JSON_COMPACT) + CURSOR_ROOM > CONTROL_LINE_MAX)
        return must_format("the request does not fit in %d bytes", CONTROL_LINE_MAX);
    for (int attempts = 0; worth_repeating && attempts < ATTEMPTS_MAX; attempts++) {
        free(fault);
        fault = attempt(query, reply, &worth_repeating);
    }
    return fault;
}

static json_t *ask_or_print(const struct instance *instance, json_t *request, bool once_only)
{
    struct query query = {.instance = instance, .request = request, .once_only = once_only};
    json_t *reply;
    char *fault = ask(&query, &reply);

    json_decref(request);
    if (!fault)
        return reply;
    json_decref(reply);
    cli_fail(fault);
    return NULL;
}

json_t *ask_daemon(const struct instance *instance, json_t *request)
{
    return ask_or_print(instance, request, false);
}

json_t *ask_daemon_once(const struct instance *instance, json_t *request)
{
    return ask_or_print(instance, request, true);
}

int exit_status_of(json_t *reply)
{
    int status = reply ? EXIT_SUCCESS : EXIT_FAILURE;

    json_decref(reply);
    return status;
}
