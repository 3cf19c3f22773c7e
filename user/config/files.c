#include "config/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

#define FIRST_CAPACITY 4096

bool config_files_too_large(size_t total_bytes)
{
    return total_bytes > (size_t)CONFIG_MEBIBYTES_MAX << 20;
}

static char *cannot_read(const struct config_file *file, const char *reason)
{
    return must_format("cannot read %s: %s", file->includer ? file->path : "the file", reason);
}

static char *read_text(struct config_file *file, int fd, size_t *total_bytes)
{
    size_t capacity = 0;

    while (!config_files_too_large(*total_bytes)) {
        if (file->size == capacity) {
            capacity += capacity / 2 + FIRST_CAPACITY;
            file->text = must_resize(file->text, capacity + 1, 1);
        }
        ssize_t count = read(fd, file->text + file->size, capacity - file->size);

        if (count < 0)
            return cannot_read(file, strerror(errno));
        file->size += (size_t)count;
        *total_bytes += (size_t)count;
        file->text[file->size] = '\0';
        if (count == 0)
            return NULL;
    }
    return must_format("the configuration is larger than %d MiB", CONFIG_MEBIBYTES_MAX);
}

/* Runs before open(), which can block on a FIFO and has effects on a device. */
static char *check_included(const struct config_file *file)
{
    if (S_ISDIR(file->status.st_mode))
        return cannot_read(file, "it is a directory; name its files, as in DIRECTORY/*.conf");
    if (!S_ISREG(file->status.st_mode))
        return cannot_read(file, "it is not a regular file");
    for (const struct config_file *outer = file->includer; outer; outer = outer->includer)
        if (outer->status.st_dev == file->status.st_dev &&
            outer->status.st_ino == file->status.st_ino)
            return must_format("%s includes itself", file->path);
    return NULL;
}

char *config_file_read(struct config_file *file, size_t *total_bytes)
{
    if (stat(file->path, &file->status) < 0)
        return cannot_read(file, strerror(errno));
    char *fault = file->includer ? check_included(file) : NULL;

    if (fault)
        return fault;
    AUTO_CLOSE int fd =
        open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | (file->includer ? O_NONBLOCK : 0));

    return fd < 0 ? cannot_read(file, strerror(errno)) : read_text(file, fd, total_bytes);
}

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

/* The file's directory with its slash, as a pattern that matches only itself. A pipe has none. */
static char *directory_pattern(const struct config_file *file)
{
    const char *slash = S_ISREG(file->status.st_mode) ? strrchr(file->path, '/') : NULL;
    char *pattern = must_calloc(strlen(file->path) + 1, 2);
    char *end = pattern;

    for (const char *c = file->path; slash && c <= slash; c++) {
        if (strchr("*?[\\", *c))
            *end++ = '\\';
        *end++ = *c;
    }
    return pattern;
}

static bool has_wildcard(const char *pattern)
{
    return strpbrk(pattern, "*?") || strchr(strchrnul(pattern, '['), ']');
}

char *config_file_expand(const struct config_file *file, const char *pattern,
                         struct pattern_work *work, glob_t *paths)
{
    AUTO_FREE char *directory = directory_pattern(file);
    AUTO_FREE char *full = must_format("%s%s", pattern[0] == '/' ? "" : directory, pattern);

    *paths = (glob_t){.gl_opendir = open_directory,
                      .gl_readdir = read_directory,
                      .gl_closedir = close_directory,
                      .gl_stat = stat_target,
                      .gl_lstat = stat_link};
    if (strlen(full) >= PATH_MAX)
        return must_format("the path is longer than %d bytes", PATH_MAX - 1);
    /* A missing directory is an error, though an empty one is not: a Deny list may be in it. */
    errno = 0;
    current = work;
    int result = glob(full, GLOB_ERR | GLOB_ALTDIRFUNC, NULL, paths);

    current = NULL;
    if (pattern_work_exceeded(work))
        return must_format("%s takes the patterns past %d names read or %d paths looked up; "
                           "does a symbolic link loop?",
                           pattern, PATTERN_NAMES_MAX, PATTERN_LOOKUPS_MAX);
    if (result == 0 || (result == GLOB_NOMATCH && has_wildcard(pattern)))
        return NULL;
    return must_format("cannot read %s: %s", full, strerror(errno ?: ENOENT));
}
