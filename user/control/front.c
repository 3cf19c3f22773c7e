#include "control/front.h"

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

/* One runs at a time. The file may change meanwhile, so those who ask then share the next. */
struct reloads {
    struct config_reader *reader; /* NULL: none runs */
    struct event *next;           /* begins one, if one is due */
    uint64_t asked;               /* these two are numbers of reloads, from 1 */
    uint64_t finished;
    bool signalled; /* SIGHUP has asked for the next */
    bool logs;      /* or for the one that runs, whose messages so go to the log */
    char *messages; /* these two are of the last that finished */
    char *fault;
};

struct front {
    struct event_base *base;
    struct remote *remote;
    struct front_sockets sockets;
    struct control_server *control;
    struct http *http;
    gid_t group;
    struct event *first_turn;
    struct reloads reloads;
};

/* What a configuration needs, got ready so that putting it in force cannot fail. */
struct plan {
    gid_t group;
    int http; /* the present socket, a new one, or -1 */
};

/* Returns NULL, or a message that the caller frees; there is then nothing to discard. */
static char *prepare(const struct front *front, const struct config *config, struct plan *plan)
{
    plan->http = -1;
    if (!config->http.port)
        return NULL;
    plan->http = http_listens_on(front->sockets.http, &config->http)
                     ? front->sockets.http
                     : http_listen(&config->http, front->sockets.http);
    if (plan->http >= 0)
        return NULL;
    AUTO_FREE char *address = config_value(config, "conductor", "Http");

    return must_format("Http: cannot listen on %s: %s", address, strerror(-plan->http));
}

static void discard(const struct front *front, const struct plan *plan)
{
    if (plan->http != front->sockets.http)
        close_indirect(&plan->http);
}

static void close_http(struct front *front)
{
    if (front->http)
        http_close(front->http);
    else
        close_indirect(&front->sockets.http);
    front->http = NULL;
}

static void commit(struct front *front, const struct plan *plan)
{
    front->group = plan->group;
    if (plan->http != front->sockets.http)
        close_http(front);
    front->sockets.http = plan->http;
    if (plan->http >= 0 && !front->http)
        front->http = http_open(front->base, front->remote, plan->http);
}

static const char *socket_path(const struct front *front)
{
    return remote_instance(front->remote)->socket_path;
}

static void grant(const struct front *front)
{
    int error = socket_file_grant(socket_path(front), front->group);

    if (error)
        log_failure(error, "cannot apply ControlGroup to %s", socket_path(front));
}

static void on_first_turn(evutil_socket_t, short, void *front)
{
    grant(front);
}

/* Takes over `config`. */
static char *apply(struct front *front, struct config *config, gid_t group, FILE *messages)
{
    struct plan plan = {.group = group};
    char *fault = prepare(front, config, &plan);

    if (fault) {
        config_free(config);
        return fault;
    }

    bool applied;

    fault = remote_reload(front->remote, config, messages, &applied);
    if (!applied) {
        discard(front, &plan);
        return fault;
    }
    commit(front, &plan);
    grant(front);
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

static void finish_reload(struct front *front, struct config_reading reading)
{
    struct reloads *reloads = &front->reloads;
    size_t size;

    free(reloads->messages);
    free(reloads->fault);

    FILE *messages = must_open_text(&reloads->messages, &size);

    fputs(reading.messages ?: "", messages);
    free(reading.messages);
    reloads->fault = reading.fault ?: apply(front, reading.config, reading.group, messages);
    fclose(messages);
    reloads->reader = NULL;
    reloads->finished++;
    if (reloads->logs)
        log_reload(reloads);
    control_on_reloaded(front->control);
}

static void on_read(void *context, struct config_reading reading)
{
    struct front *front = context;

    finish_reload(front, reading);
    /* Not at once: a reload that failed to start would replace a result that nobody has yet. */
    event_active(front->reloads.next, EV_TIMEOUT, 0);
}

static void on_next_reload(evutil_socket_t fd, short events, void *context)
{
    struct front *front = context;
    struct reloads *reloads = &front->reloads;
    const char *path = remote_config_path(front->remote);

    (void)fd, (void)events;
    if (reloads->reader || reloads->finished == reloads->asked)
        return;
    reloads->logs = reloads->signalled;
    reloads->signalled = false;

    char *fault = path
                      ? config_reader_start(&reloads->reader, front->base, path, on_read, front)
                      : must_format("the daemon was started with flags, so it has no file to read");

    if (fault)
        finish_reload(front, (struct config_reading){.fault = fault});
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
    struct reloads *reloads = &((struct front *)context)->reloads;

    if (!*awaited)
        *awaited = ask_for_reload(reloads);
    if (*awaited > reloads->finished)
        return NULL;
    *awaited = 0;
    fputs(reloads->messages, messages);
    return reloads->fault ? must_format("%s", reloads->fault) : NULL;
}

void front_reload(struct front *front)
{
    front->reloads.signalled = true;
    ask_for_reload(&front->reloads);
}

/* An inherited file is left as it is until the other daemon has given up. */
static int open_control(struct front *front)
{
    if (front->sockets.control >= 0) {
        event_active(front->first_turn, EV_TIMEOUT, 0);
    } else {
        int fd = socket_file_listen(socket_path(front));

        if (fd < 0)
            return log_failure(fd, "cannot listen on %s", socket_path(front));
        front->sockets.control = fd;
        grant(front);
    }
    front->control = control_open(front->base, front->sockets.control,
                                  &(struct control_handlers){front->remote, reload, front});
    return 0;
}

struct front *front_open(struct event_base *base, struct remote *remote,
                         struct front_sockets inherited)
{
    struct front *front = must_calloc(1, sizeof(*front));
    const struct config *config = remote_config(remote);
    struct plan plan;

    *front = (struct front){.base = base, .remote = remote, .sockets = inherited};
    front->first_turn = must_exist(evtimer_new(base, on_first_turn, front));
    front->reloads.next = must_exist(evtimer_new(base, on_next_reload, front));

    AUTO_FREE char *fault = socket_file_find_group(config->control_group, &plan.group);

    fault = fault ? fault : prepare(front, config, &plan);
    if (fault)
        log_line("%s", fault);
    else
        commit(front, &plan);
    if (!fault && open_control(front) == 0)
        return front;
    front_close(front, true);
    return NULL;
}

void front_close(struct front *front, bool replaced)
{
    if (!front)
        return;
    if (!replaced)
        unlink(socket_path(front));
    control_close(front->control);
    close_indirect(&front->sockets.control);
    close_http(front);
    event_free(front->first_turn);
    event_free(front->reloads.next);
    config_reader_cancel(front->reloads.reader);
    free(front->reloads.messages);
    free(front->reloads.fault);
    free(front);
}

struct front_sockets front_sockets(const struct front *front)
{
    return front->sockets;
}

void front_publish(struct front *front, const struct event_record *record)
{
    if (record->for_the_log)
        event_log(record);
    control_publish(front->control, record);
}

void front_publish_gap(struct front *front, uint64_t dropped)
{
    log_line("%" PRIu64 " events and lines of the log were dropped", dropped);
    control_publish_gap(front->control, dropped);
}
