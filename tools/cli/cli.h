/* What the subcommands of penstock share. Each returns the exit status. */
#pragma once

#include <jansson.h>
#include <stddef.h>

#include "base/instance.h"

#define OPERANDS_MAX 1024

enum option {
    OPTION_INSTANCE,
    OPTION_JSON,
    OPTION_WAIT,
    OPTION_TIMEOUT,
    OPTION_KILL,
    OPTION_SORTER,
    OPTION_CLIENT,
    OPTION_FORCE,
    OPTION_FLEET,
    OPTION_SERVICE_TIME,
    OPTION_RATE,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
};

struct call {
    const struct subcommand *subcommand;
    struct instance instance;
    const char *operands[OPERANDS_MAX + 1]; /* NULL past the last */
    size_t operand_count;
    bool given[OPTION_COUNT];
    const char *values[OPTION_COUNT];
};

int run_add(const struct call *call);
int run_check(const struct call *call);
int run_config(const struct call *call);
int run_connections(const struct call *call);
int run_drain(const struct call *call);
int run_enable(const struct call *call);
int run_events(const struct call *call);
int run_fleet(const struct call *call);
int run_kill(const struct call *call);
int run_plan(const struct call *call);
int run_reload(const struct call *call);
int run_remove(const struct call *call);
int run_set(const struct call *call);
int run_status(const struct call *call);
int run_top(const struct call *call);
int run_unload(const struct call *call);

/* `service` is from a status reply. */
void print_backend_table(const json_t *service);
/* Sends a kill request, which it releases, and prints how many connections were reset. */
int kill_matching(const struct instance *instance, json_t *request);
/* Prints the cause, and frees it. Returns EXIT_FAILURE. */
int cli_fail(char *cause);
