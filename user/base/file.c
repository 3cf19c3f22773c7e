#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

static char *draft_of(const char *path)
{
    return must_format("%s.new", path);
}

/* Not truncated, which would give up the room that it has. */
static int open_draft(const char *draft)
{
    return open(draft, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
}

int file_reserve(const char *path, size_t size)
{
    AUTO_FREE char *draft = draft_of(path);
    AUTO_CLOSE int fd = open_draft(draft);
    int error = fd < 0 ? -errno : -posix_fallocate(fd, 0, (off_t)size);

    if (error)
        unlink(draft);
    return error;
}

void file_release(const char *path)
{
    AUTO_FREE char *draft = draft_of(path);

    unlink(draft);
}

static int fill(int fd, const char *text)
{
    size_t size = strlen(text);

    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, text + done, size - done);

        if (count < 0)
            return -errno;
        done += (size_t)count;
    }
    return ftruncate(fd, (off_t)size) ? -errno : 0;
}

int file_replace(const char *path, const char *text)
{
    AUTO_FREE char *draft = draft_of(path);
    AUTO_CLOSE int fd = open_draft(draft);
    int error = fd < 0 ? -errno : fill(fd, text);

    if (!error && rename(draft, path))
        error = -errno;
    if (error)
        unlink(draft);
    return error;
}
