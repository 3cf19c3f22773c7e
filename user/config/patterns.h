/* glob() with a bound on its work, which symbolic links can otherwise make exponential. */
#pragma once

#include <glob.h>

#define PATTERN_NAMES_MAX 1048576
#define PATTERN_LOOKUPS_MAX 65536

/* What all patterns of one configuration have cost so far. */
struct pattern_work {
    unsigned names;   /* read from directories */
    unsigned lookups; /* of paths */
};

/* Returns what glob() does with GLOB_ERR. Past a limit, that is GLOB_ABORTED and no path. */
int pattern_match(const char *pattern, struct pattern_work *work, glob_t *paths);
bool pattern_work_exceeded(const struct pattern_work *work);
