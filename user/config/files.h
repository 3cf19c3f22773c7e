/* Finding and reading the files of one configuration, within limits. */
#pragma once

#include <glob.h>
#include <sys/stat.h>

#define CONFIG_MEBIBYTES_MAX 32
#define CONFIG_INCLUDES_MAX 16384
#define CONFIG_DEPTH_MAX 16
#define PATTERN_NAMES_MAX 1048576
#define PATTERN_LOOKUPS_MAX 65536

/* What the patterns of all Includes have cost so far. Symbolic links can make that exponential. */
struct pattern_work {
    unsigned names;   /* read from directories */
    unsigned lookups; /* of paths */
};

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
bool pattern_work_exceeded(const struct pattern_work *work);
