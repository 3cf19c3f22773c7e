#include "daemon/release_pipe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/memory.h"

#define TIMEOUT_MS ((RELEASE_RESET_SECONDS + 10) * 1000)
#define PAUSE_US 10000

static int open_pipe(const struct instance *instance, int access)
{
    AUTO_FREE char *path = instance_file(instance, "release");
    int fd = open(path, access | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int release_pipe_open(const struct instance *instance)
{
    AUTO_FREE char *path = instance_file(instance, "release");

    unlink(path);
    /* Open for writing too, or it would stay readable once a writer has gone. */
    return mkfifo(path, 0600) ? -errno : open_pipe(instance, O_RDWR);
}

bool release_pipe_has_reader(const struct instance *instance)
{
    AUTO_CLOSE int fd = open_pipe(instance, O_WRONLY);
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

/* Open for reading too, so that the reader's exit cannot cause a SIGPIPE. */
static bool send_request(const struct instance *instance, enum release_request request)
{
    AUTO_CLOSE int fd = release_pipe_has_reader(instance) ? open_pipe(instance, O_RDWR) : -1;

    return fd >= 0 && write(fd, &(char){request}, 1) == 1;
}

int release_pipe_lock_instance(const struct instance *instance, enum release_request request)
{
    uint64_t deadline = send_request(instance, request) ? clock_now() + TIMEOUT_MS : 0;
    int error;

    while ((error = instance_lock(instance)) == -EWOULDBLOCK && clock_now() < deadline)
        usleep(PAUSE_US);
    return error;
}
