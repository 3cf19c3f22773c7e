#include "base/instance.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"

#define SYSTEM_RUN_DIRECTORY "/run/penstock"
#define PIN_FOLDER "/penstock"
#define INIT_BPFFS_PATH "/proc/1/root" BPFFS_PATH

/* No dots, since bpffs forbids them. */
static bool is_valid_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '-' && *c != '_')
            return false;
    return name[0] && strlen(name) <= INSTANCE_NAME_MAX;
}

static char *choose_run_directory(void)
{
    const char *own = getenv("XDG_RUNTIME_DIR");

    if (geteuid() == 0 || eaccess(SYSTEM_RUN_DIRECTORY, W_OK | X_OK) == 0 || !own || own[0] != '/')
        return must_format(SYSTEM_RUN_DIRECTORY);
    return must_format("%s/penstock", own);
}

bool is_on_bpffs(const char *path)
{
    struct statfs mounted;

    return statfs(path, &mounted) == 0 && mounted.f_type == BPF_FS_MAGIC;
}

/*
 * A sandbox may show only the folder of all instances' pins. `ip netns exec` hides the whole file
 * system behind a new /sys, but process 1 still sees it.
 */
static const char *choose_pin_root(void)
{
    bool in_sight = is_on_bpffs(BPFFS_PATH PIN_FOLDER) || is_on_bpffs(BPFFS_PATH);

    return in_sight || !is_on_bpffs(INIT_BPFFS_PATH) ? BPFFS_PATH PIN_FOLDER
                                                     : INIT_BPFFS_PATH PIN_FOLDER;
}

char *instance_init(struct instance *instance, const char *name)
{
    const char *variable = getenv("PENSTOCK_INSTANCE");
    const char *given_by = name ? "--instance" : "PENSTOCK_INSTANCE";

    if (!name)
        name = variable && variable[0] ? variable : "default";
    if (!is_valid_name(name))
        return must_format("%s: an instance's name is 1 to %d letters, digits, - and _", given_by,
                           INSTANCE_NAME_MAX);
    AUTO_FREE char *directory = choose_run_directory();
    size_t length =
        (size_t)snprintf(instance->socket_path, PATH_MAX, "%s/%s.sock", directory, name);

    if (length >= sizeof((struct sockaddr_un){}.sun_path))
        return must_format("XDG_RUNTIME_DIR is too long for the path of a socket");
    snprintf(instance->name, sizeof(instance->name), "%s", name);
    snprintf(instance->run_directory, PATH_MAX, "%s", directory);
    snprintf(instance->system_socket_path, PATH_MAX, SYSTEM_RUN_DIRECTORY "/%s.sock", name);
    snprintf(instance->pin_directory, PATH_MAX, "%s/%s", choose_pin_root(), name);
    return NULL;
}

char *instance_file(const struct instance *instance, const char *suffix)
{
    return must_format("%s/%s.%s", instance->run_directory, instance->name, suffix);
}

/* The lock belongs to the process, which holds it to its end. */
static int lock_fd = -1;

int instance_lock(const struct instance *instance)
{
    AUTO_FREE char *path = instance_file(instance, "lock");
    struct stat locked = {};

    if (mkdir(instance->run_directory, 0755) < 0 && errno != EEXIST)
        return -errno;
    /* The last owner removes the file, perhaps between this open() and flock(). */
    while (!locked.st_nlink) {
        int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);

        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) || fstat(fd, &locked))
            return close_on_error(fd);
        if (locked.st_nlink)
            lock_fd = fd;
        else
            close(fd);
    }
    return 0;
}

int instance_lock_descriptor(void)
{
    return lock_fd;
}

void instance_remove_file(const struct instance *instance, const char *suffix)
{
    AUTO_FREE char *path = instance_file(instance, suffix);

    unlink(path);
}

void instance_remove_files(const struct instance *instance)
{
    static const char *const suffixes[] = {"sock",     "next",      "live",
                                           "live.new", "last-good", "last-good.new",
                                           "fleet",    "fleet.new", "release"};

    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
        instance_remove_file(instance, suffixes[i]);
}

void instance_inherit_lock(int fd)
{
    lock_fd = fd;
}
