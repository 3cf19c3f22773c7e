#include "config/patterns.h"

#include <dirent.h>
#include <errno.h>
#include <stddef.h>
#include <sys/stat.h>

/* glob() passes its callbacks no context. */
static thread_local struct pattern_work *current;

bool pattern_work_exceeded(const struct pattern_work *work)
{
    return work->names > PATTERN_NAMES_MAX || work->lookups > PATTERN_LOOKUPS_MAX;
}

static bool spend(unsigned *counter)
{
    if (pattern_work_exceeded(current)) {
        errno = E2BIG;
        return false;
    }
    ++*counter;
    return true;
}

static void *open_directory(const char *path)
{
    return spend(&current->lookups) ? opendir(path) : NULL;
}

static struct dirent *read_directory(void *directory)
{
    return spend(&current->names) ? readdir(directory) : NULL;
}

static void close_directory(void *directory)
{
    closedir(directory);
}

static int stat_target(const char *path, struct stat *status)
{
    return spend(&current->lookups) ? stat(path, status) : -1;
}

static int stat_link(const char *path, struct stat *status)
{
    return spend(&current->lookups) ? lstat(path, status) : -1;
}

int pattern_match(const char *pattern, struct pattern_work *work, glob_t *paths)
{
    *paths = (glob_t){.gl_opendir = open_directory,
                      .gl_readdir = read_directory,
                      .gl_closedir = close_directory,
                      .gl_stat = stat_target,
                      .gl_lstat = stat_link};
    current = work;

    int result = glob(pattern, GLOB_ERR | GLOB_ALTDIRFUNC, NULL, paths);

    current = NULL;
    if (!pattern_work_exceeded(work))
        return result;
    globfree(paths);
    *paths = (glob_t){};
    return GLOB_ABORTED;
}
