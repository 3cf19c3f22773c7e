#include "control/socket_file.h"

#include <errno.h>
#include <grp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"
#include "control/protocol.h"

#define GROUP_ENTRY_MAX ((size_t)1 << 20)

int socket_file_listen(const char *path)
{
    struct sockaddr_un address;
    struct stat status;
    int error = control_address(path, &address);

    if (error)
        return error;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
    /* bind() gives the file the socket's own mode, so it is never open to others. */
    if (fchmod(fd, 0600) == 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        listen(fd, SOMAXCONN) == 0)
        return fd;
    return close_on_error(fd);
}

char *socket_file_find_group(const char *name, gid_t *group)
{
    *group = NO_GROUP;
    if (!name[0])
        return NULL;
    AUTO_FREE char *strings = must_calloc(GROUP_ENTRY_MAX, 1);
    struct group entry;
    struct group *found;
    int error = getgrnam_r(name, &entry, strings, GROUP_ENTRY_MAX, &found);

    if (error)
        return must_format("ControlGroup: cannot look up %s: %s", name, strerror(error));
    if (!found)
        return must_format("ControlGroup: there is no group named %s", name);
    /* Trying it on a scratch socket lets the kernel check group membership and capabilities. */
    AUTO_CLOSE int trial = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (trial < 0 || fchown(trial, (uid_t)-1, entry.gr_gid) < 0)
        return must_format("ControlGroup: cannot give the socket to %s: %s", name,
                           errno == EPERM ? "the daemon is not a member, and lacks CAP_CHOWN"
                                          : strerror(errno));
    *group = entry.gr_gid;
    return NULL;
}

/* In this order, no other group than the old or the new one ever has access. */
int socket_file_grant(const char *path, gid_t group)
{
    if (group != NO_GROUP && lchown(path, (uid_t)-1, group) < 0)
        return -errno;
    return chmod(path, group == NO_GROUP ? 0600 : 0660) < 0 ? -errno : 0;
}
