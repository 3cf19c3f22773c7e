/*
 * Reads the configuration and looks up its group on a thread of its own. Either can block for ever:
 * on a hung mount, or a directory server.
 */
#pragma once

#include <event2/event.h>
#include <sys/types.h>

#include "config/config.h"

#define CONFIG_READ_SECONDS 30

/* It has either a `config` or a `fault`. */
struct config_reading {
    struct config *config;
    gid_t group;
    char *messages; /* errors and warnings, or NULL */
    char *fault;
};

/* Takes ownership of all that `reading` points to. */
typedef void config_reader_done(void *context, struct config_reading reading);

struct config_reader;

/*
 * Calls `done` from the loop of `base`, within CONFIG_READ_SECONDS; the reader is then gone.
 * `path` must last as long as the process. Returns NULL, or a message that the caller frees.
 */
char *config_reader_start(struct config_reader **reader, struct event_base *base, const char *path,
                          config_reader_done *done, void *context);
/* `done` will not be called. */
void config_reader_cancel(struct config_reader *reader);
