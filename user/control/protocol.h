/* What both ends of the control socket know. */
#pragma once

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define CONTROL_LINE_MAX 4096 /* bytes of a request, with the newline */
#define CONTROL_DEPTH_MAX 8
#define CONTROL_GOOD_REPLY "{\"ok\":true" /* how every such reply starts */

/* Returns 0 or -ENAMETOOLONG. */
static inline int control_address(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(address->sun_path))
        return -ENAMETOOLONG;
    memcpy(address->sun_path, path, strlen(path) + 1);
    return 0;
}
