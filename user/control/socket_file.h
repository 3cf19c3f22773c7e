/* The control socket's file, and who may use it. */
#pragma once

#include <sys/types.h>

#define NO_GROUP ((gid_t) - 1)

/* Replaces a stale socket. Only the owner may connect. Returns the descriptor, or -errno. */
int socket_file_listen(const char *path);

/*
 * Finds a group that this process may give a file to; an empty name is NO_GROUP.
 * Returns NULL, or a message that the caller frees.
 */
char *socket_file_find_group(const char *name, gid_t *group);
int socket_file_grant(const char *path, gid_t group);
