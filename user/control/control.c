#include "control/control.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "config/text.h"
#include "control/config_reader.h"
#include "control/events.h"
#include "control/http.h"
#include "control/server.h"
#include "control/socket_file.h"

/*
 * One reload runs at a time. A request that comes meanwhile waits for the next, since the file may
 * have changed after it was read.
 */
struct reloads {
    struct config_reader *reader; /* NULL: none runs */
    struct event *next;           /* begins one, if one is due */
    uint64_t asked;               /* these two are numbers of reloads, from 1 */
    uint64_t finished;
    bool signalled; /* SIGHUP has asked for the next */
    bool logs;      /* SIGHUP asked for the running one, so its messages are logged */
    char *messages; /* these two are of the last that finished */
    char *fault;
};

struct control {
    struct event_base *base;
    const struct control_ops *ops;
    struct control_sockets sockets;
    struct control_server *server;
    struct http *http;
    gid_t group;
    struct event *first_turn;
    struct reloads reloads;
};

/*
 * Sets `*http` to the present socket, a new one, or -1, so that commit() cannot fail. Returns NULL,
 * or a message that the caller frees.
 */
static char *prepare_http(const struct control *control, const struct config *config, int *http)
{
    *http = -1;
    if (!config->http.port)
        return NULL;
    *http = http_listens_on(control->sockets.http, &config->http)
                ? control->sockets.http
                : http_listen(&config->http, control->sockets.http);
    if (*http >= 0)
        return NULL;
    AUTO_FREE char *address = config_value(config, "conductor", "Http");

    return must_format("Http: cannot listen on %s: %s", address, strerror(-*http));
}

static void close_http(struct control *control)
{
    if (control->http)
        http_close(control->http);
    else
        close_indirect(&control->sockets.http);
    control->http = NULL;
}

static void commit(struct control *control, int http)
{
    if (http != control->sockets.http)
        close_http(control);
    control->sockets.http = http;
    if (http >= 0 && !control->http)
        control->http = http_open(control->base, control->ops, http);
}

static const char *socket_path(const struct control *control)
{
    return control->ops->instance->socket_path;
}

static void apply_group(const struct control *control)
{
    int error = socket_file_grant(socket_path(control), control->group);

    if (error)
        log_failure(error, "cannot apply ControlGroup to %s", socket_path(control));
}

static void on_first_turn(evutil_socket_t, short, void *control)
{
    apply_group(control);
}

/* Takes ownership of `config`. */
static char *apply(struct control *control, struct config *config, gid_t group, FILE *messages)
{
    int http;
    bool applied;
    char *fault = prepare_http(control, config, &http);

    if (fault) {
        config_free(config);
        return fault;
    }
    fault = control->ops->reload(control->ops->context, config, messages, &applied);
    if (applied) {
        commit(control, http);
        control->group = group;
        apply_group(control);
    } else if (http != control->sockets.http) {
        close_indirect(&http);
    }
    return fault;
}

static void log_reload(const struct reloads *reloads)
{
    AUTO_FREE char *text = must_format("%s", reloads->messages);
    char *rest;

    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        log_line("%s", line);
    if (reloads->fault)
        log_line("reload failed: %s", reloads->fault);
}

static void finish_reload(struct control *control, struct config_reading reading)
{
    struct reloads *reloads = &control->reloads;

    free(reloads->messages);
    free(reloads->fault);

    FILE *messages = must_open_text(&reloads->messages);

    fputs(reading.messages ?: "", messages);
    free(reading.messages);
    reloads->fault = reading.fault ?: apply(control, reading.config, reading.group, messages);
    fclose(messages);
    reloads->reader = NULL;
    reloads->finished++;
    if (reloads->logs)
        log_reload(reloads);
    control_server_on_reloaded(control->server);
}

static void on_read(void *context, struct config_reading reading)
{
    struct control *control = context;

    finish_reload(control, reading);
    /*
     * Deferred: if the next reload failed to start, it would overwrite this result before the
     * waiting clients had read it.
     */
    event_active(control->reloads.next, EV_TIMEOUT, 0);
}

static void on_next_reload(evutil_socket_t, short, void *context)
{
    struct control *control = context;
    struct reloads *reloads = &control->reloads;
    const char *path = control->ops->config_path;

    if (reloads->reader || reloads->finished == reloads->asked)
        return;
    reloads->logs = reloads->signalled;
    reloads->signalled = false;

    char *fault = path
                      ? config_reader_start(&reloads->reader, control->base, path, on_read, control)
                      : must_format("the daemon was started with flags, so it has no file to read");

    if (fault)
        finish_reload(control, (struct config_reading){.fault = fault});
}

/* Returns the number of a reload that has not begun yet. */
static uint64_t ask_for_reload(struct reloads *reloads)
{
    reloads->asked = reloads->finished + (reloads->reader ? 2 : 1);
    event_active(reloads->next, EV_TIMEOUT, 0);
    return reloads->asked;
}

static char *reload(void *context, uint64_t *awaited, FILE *messages)
{
    struct reloads *reloads = &((struct control *)context)->reloads;

    if (!*awaited)
        *awaited = ask_for_reload(reloads);
    if (*awaited > reloads->finished)
        return NULL;
    *awaited = 0;
    fputs(reloads->messages, messages);
    return reloads->fault ? must_format("%s", reloads->fault) : NULL;
}

void control_reload(struct control *control)
{
    control->reloads.signalled = true;
    ask_for_reload(&control->reloads);
}

/*
 * The group of an inherited socket changes only once the loop runs, when the takeover can no longer
 * fail.
 */
static int open_control(struct control *control)
{
    if (control->sockets.control >= 0) {
        event_active(control->first_turn, EV_TIMEOUT, 0);
    } else {
        int fd = socket_file_listen(socket_path(control));

        if (fd < 0)
            return log_failure(fd, "cannot listen on %s", socket_path(control));
        control->sockets.control = fd;
        apply_group(control);
    }
    control->server =
        control_server_open(control->base, control->sockets.control,
                            &(struct control_handlers){control->ops, reload, control});
    return 0;
}

struct control *control_open(struct event_base *base, const struct control_ops *ops,
                             struct control_sockets inherited)
{
    struct control *control = must_calloc(1, sizeof(*control));
    const struct config *config = ops->config(ops->context);
    int http;

    *control = (struct control){.base = base, .ops = ops, .sockets = inherited};
    control->first_turn = must_exist(evtimer_new(base, on_first_turn, control));
    control->reloads.next = must_exist(evtimer_new(base, on_next_reload, control));

    AUTO_FREE char *fault = socket_file_find_group(config->control_group, &control->group)
                                ?: prepare_http(control, config, &http);

    if (fault)
        log_line("%s", fault);
    else
        commit(control, http);
    if (!fault && open_control(control) == 0)
        return control;
    control_close(control, true);
    return NULL;
}

void control_close(struct control *control, bool replaced)
{
    if (!control)
        return;
    if (!replaced)
        unlink(socket_path(control));
    control_server_close(control->server);
    close_indirect(&control->sockets.control);
    close_http(control);
    event_free(control->first_turn);
    event_free(control->reloads.next);
    config_reader_cancel(control->reloads.reader);
    free(control->reloads.messages);
    free(control->reloads.fault);
    free(control);
}

struct control_sockets control_sockets(const struct control *control)
{
    return control->sockets;
}

void control_publish(struct control *control, const struct event_record *record)
{
    if (record->for_the_log)
        event_log(record);
    control_server_publish(control->server, record);
}

void control_publish_gap(struct control *control, uint64_t dropped)
{
    log_line("%" PRIu64 " events and lines of the log were dropped", dropped);
    control_server_publish_gap(control->server, dropped);
}
