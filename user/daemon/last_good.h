/*
 * The last configuration that was applied from a file, without live changes, kept in NAME.last-good
 * until the daemon stops. Its first line names that file, and it stands in for no other.
 */
#pragma once

#include "base/instance.h"
#include "config/config.h"

/* The text to store, which the caller frees. */
char *last_good_text(const char *path, const struct config *config);
/* Logs a failure, after which there is no copy. */
void last_good_save(const struct instance *instance, const char *text);
/* Returns NULL if there is no copy of `path`. */
struct config *last_good_load(const struct instance *instance, const char *path);
