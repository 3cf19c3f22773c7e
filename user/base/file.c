#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"

#define DRAFT_PATH "%s.new"

/* Not truncated, which would give up the room that it has. */
static int open_draft(const char *draft)
{
    return open(draft, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
}

int file_reserve(const char *path, size_t size)
{
    AUTO_FREE char *draft = must_format(DRAFT_PATH, path);
    AUTO_CLOSE int fd = open_draft(draft);
    int error = fd < 0 ? -errno : -posix_fallocate(fd, 0, (off_t)size);

    if (error)
        unlink(draft);
    return error;
}

void file_release(const char *path)
{
    AUTO_FREE char *draft = must_format(DRAFT_PATH, path);

    unlink(draft);
}

static int fill(int fd, const char *text)
{
    int size = dprintf(fd, "%s", text);

    return size < 0 || ftruncate(fd, size) ? -errno : 0;
}

int file_replace(const char *path, const char *text)
{
    AUTO_FREE char *draft = must_format(DRAFT_PATH, path);
    AUTO_CLOSE int fd = open_draft(draft);
    int error = fd < 0 ? -errno : fill(fd, text);

    if (!error && rename(draft, path))
        error = -errno;
    if (error)
        unlink(draft);
    return error;
}
