/* Finding and reading the files of one configuration, within limits. */
#pragma once

#include <sys/stat.h>

#include "config/patterns.h"

#define CONFIG_MEBIBYTES_MAX 32
#define CONFIG_INCLUDES_MAX 16384
#define CONFIG_DEPTH_MAX 16

struct config_file {
    const char *path;
    const struct config_file *includer;
    struct stat status;
    char *text; /* ends in an added NUL; the caller frees it */
    size_t size;
};

/* Each returns NULL, or a message that the caller frees. */

/* Fills in the rest from `path` and `includer`, and adds the size to `total_bytes`. */
char *config_file_read(struct config_file *file, size_t *total_bytes);
/* The paths that an Include in `file` names, in order. The caller calls globfree() either way. */
char *config_file_expand(const struct config_file *file, const char *pattern,
                         struct pattern_work *work, glob_t *paths);

bool config_files_too_large(size_t total_bytes);
