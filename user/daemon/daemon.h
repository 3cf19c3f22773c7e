#pragma once

#include "base/instance.h"
#include "config/command_line.h"

/*
 * Starts, serves and stops, and frees the configuration. That is NULL if the file was refused.
 * Failures are logged.
 */
int daemon_run(const struct instance *instance, const struct command_line *command_line,
               char **argv);
