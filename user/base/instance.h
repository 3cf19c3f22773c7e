/* The names that belong to one instance. */
#pragma once

#include <limits.h>

#define INSTANCE_NAME_MAX 32
#define BPFFS_PATH "/sys/fs/bpf"

struct instance {
    char name[INSTANCE_NAME_MAX + 1];
    char run_directory[PATH_MAX];
    char socket_path[PATH_MAX];
    char system_socket_path[PATH_MAX]; /* root's; differs when the run directory is a user's own */
    char pin_directory[PATH_MAX];
};

/*
 * `name` is the value of --instance, or NULL for PENSTOCK_INSTANCE and then "default".
 * Returns NULL, or a message that the caller frees.
 */
char *instance_init(struct instance *instance, const char *name);
bool is_on_bpffs(const char *path);

/*
 * Makes the run directory and becomes the instance's only owner until the process ends.
 * Returns 0, -EWOULDBLOCK while a daemon runs, or another -errno.
 */
int instance_lock(const struct instance *instance);
/* A successor that is passed this descriptor shares the lock. */
int instance_lock_descriptor(void);
void instance_inherit_lock(int fd);

/* The path of NAME.SUFFIX in the run directory. The caller frees it. */
char *instance_file(const struct instance *instance, const char *suffix);
/* Only the owner may. With "lock", this is the last thing that it does. */
void instance_remove_file(const struct instance *instance, const char *suffix);
/* Removes what a daemon can leave there, except the lock. */
void instance_remove_files(const struct instance *instance);
