#include "control/config_reader.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/thread.h"
#include "config/text.h"
#include "control/socket_file.h"

/* A thread that is stuck cannot be ended, only left behind. */
#define THREADS_MAX 8

/* The thread and the loop each hold a reference. `reading` is the thread's until `finished`. */
struct config_reader {
    const char *path;
    config_reader_done *done;
    void *context;
    struct event *event;
    int wakeup; /* an eventfd */
    struct config_reading reading;
    atomic_bool finished;
    atomic_int references;
};

static atomic_int reader_count;

static void release(struct config_reader *reader)
{
    if (--reader->references)
        return;
    config_free(reader->reading.config);
    free(reader->reading.messages);
    free(reader->reading.fault);
    close_indirect(&reader->wakeup);
    free(reader);
    reader_count--;
}

/* Opening a FIFO waits for a writer, and a pipe has been read already. */
static struct config *load(const char *path, FILE *messages)
{
    struct stat file;

    if (stat(path, &file) || S_ISREG(file.st_mode))
        return config_load(path, messages);
    fprintf(messages, "%s: error: only a regular file can be read again\n", path);
    return NULL;
}

static void *run(void *context)
{
    struct config_reader *reader = context;
    struct config_reading *reading = &reader->reading;
    FILE *messages = must_open_text(&reading->messages);
    struct config *config = load(reader->path, messages);

    fclose(messages);
    reading->fault = config
                         ? socket_file_find_group(config->control_group, &reading->group)
                         : must_format("the configuration was not reloaded; nothing has changed");
    if (reading->fault)
        config_free(config);
    else
        reading->config = config;
    reader->finished = true;
    eventfd_write(reader->wakeup, 1);
    release(reader);
    return NULL;
}

void config_reader_cancel(struct config_reader *reader)
{
    if (!reader)
        return;
    event_free(reader->event);
    release(reader);
}

static void on_finished_or_late(evutil_socket_t, short, void *argument)
{
    struct config_reader *reader = argument;
    config_reader_done *done = reader->done;
    void *context = reader->context;
    struct config_reading reading = {};

    if (reader->finished) {
        reading = reader->reading;
        reader->reading = (struct config_reading){};
    } else {
        reading.fault = must_format("reading %s and looking up its ControlGroup took more than %d "
                                    "seconds; nothing has changed",
                                    reader->path, CONFIG_READ_SECONDS);
    }
    config_reader_cancel(reader);
    done(context, reading);
}

char *config_reader_start(struct config_reader **reader, struct event_base *base, const char *path,
                          config_reader_done *done, void *context)
{
    *reader = NULL;
    if (reader_count >= THREADS_MAX)
        return must_format("%d earlier attempts to read %s still hang", THREADS_MAX, path);

    int wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (wakeup < 0)
        return must_format("cannot read %s: %s", path, strerror(errno));

    struct config_reader *started = must_calloc(1, sizeof(*started));

    *started = (struct config_reader){
        .path = path, .done = done, .context = context, .wakeup = wakeup, .references = 2};
    started->event = must_exist(event_new(base, wakeup, EV_READ, on_finished_or_late, started));
    reader_count++;

    int error = event_add(started->event, &(struct timeval){CONFIG_READ_SECONDS, 0})
                    ? -ENOMEM
                    : thread_start(NULL, run, started);

    if (!error) {
        *reader = started;
        return NULL;
    }
    started->references = 1;
    config_reader_cancel(started);
    return must_format("cannot read %s: %s", path, strerror(-error));
}
