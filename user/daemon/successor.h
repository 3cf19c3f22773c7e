#pragma once

/*
 * Runs `program` with `argv` and --takeover. It returns at once, and a failure is logged. `argv`
 * must last as long as the process.
 */
void successor_start(const char *program, char *const *argv);
