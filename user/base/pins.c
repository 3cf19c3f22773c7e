#include "base/pins.h"

#include <bpf/bpf.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"

#define WALK_BATCH 4096

/*
 * A mount lasts as long as its namespace has a process. Each namespace has mount IDs of its own,
 * and those of process 1 can be read even where its /proc/1/ns cannot.
 */
static bool shares_mounts_with_init(void)
{
    struct statx place;
    char id[24];
    bool found = false;

    if (getpid() == 1 || statx(AT_FDCWD, BPFFS_PATH, 0, STATX_MNT_ID, &place))
        return false;

    FILE *mounts = fopen("/proc/1/mountinfo", "re");

    if (!mounts)
        return false;
    while (!found && fscanf(mounts, "%23s%*[^\n]", id) == 1)
        found = strtoull(id, NULL, 10) == place.stx_mnt_id;
    fclose(mounts);
    return found;
}

static int make_directory(const char *path)
{
    return mkdir(path, 0700) && errno != EEXIST ? -errno : 0;
}

int pins_prepare(const struct instance *instance)
{
    AUTO_FREE char *path = must_format("%s", instance->pin_directory);
    const char *parent = dirname(path);

    if (!is_on_bpffs(parent) && !is_on_bpffs(dirname(strdupa(parent)))) {
        /* Counts must survive a crash, so the mount must outlast this process. */
        if (!shares_mounts_with_init() || mount("bpf", BPFFS_PATH, "bpf", 0, "mode=0700"))
            return -ENODEV;
        log_line("mounted a BPF file system at " BPFFS_PATH);
    }

    int error = make_directory(parent);

    return error ?: make_directory(instance->pin_directory);
}

int pins_open(const struct instance *instance, const char *name)
{
    AUTO_FREE char *path = must_format("%s/%s", instance->pin_directory, name);

    return bpf_obj_get(path);
}

void pins_unpin(const struct instance *instance, const char *name)
{
    AUTO_FREE char *path = must_format("%s/%s", instance->pin_directory, name);
    AUTO_CLOSE int fd = bpf_obj_get(path);

    /* Unpinning alone detaches a link only some time later. This fails for other objects. */
    bpf_link_detach(fd);
    unlink(path);
}

int pins_remove(const struct instance *instance)
{
    DIR *directory = opendir(instance->pin_directory);

    if (!directory)
        return -errno;
    /* First, so that what an interruption leaves is not taken for state. */
    unlinkat(dirfd(directory), "conductor", 0);
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_type != DT_DIR)
            pins_unpin(instance, entry->d_name);
    closedir(directory);
    return rmdir(instance->pin_directory) ? -errno : 0;
}

static int map_describe(int fd, struct bpf_map_info *info)
{
    __u32 size = sizeof(*info);

    memset(info, 0, size);
    return bpf_obj_get_info_by_fd(fd, info, &size);
}

int pins_read_conductor(const struct instance *instance, struct conductor_state *state)
{
    AUTO_CLOSE int fd = pins_open(instance, "conductor");
    struct bpf_map_info info;
    __u32 index = 0;
    int error = fd < 0 ? fd : map_describe(fd, &info);

    if (error)
        return error;

    AUTO_FREE struct conductor_state *stored = must_calloc(1, info.value_size + sizeof(*stored));

    error = bpf_map_lookup_elem(fd, &index, stored);
    if (error)
        return error;
    *state = *stored;
    return state->format ? 0 : -ENOENT;
}

bool pins_hold_slots(const struct instance *instance)
{
    AUTO_CLOSE int fd = pins_open(instance, "closing");
    struct bpf_map_info info;

    if (fd < 0 || map_describe(fd, &info))
        return false;

    AUTO_FREE void *key = must_calloc(1, info.key_size);

    return bpf_map_get_next_key(fd, NULL, key) == 0;
}

__u64 network_namespace_cookie(void)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    __u64 cookie = 0;
    socklen_t size = sizeof(cookie);

    getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
    return cookie;
}

int map_walk(int fd, void (*each)(void *context, const void *key, const void *value), void *context)
{
    struct bpf_map_info info;
    int error = map_describe(fd, &info);
    AUTO_FREE char *keys = must_calloc(WALK_BATCH, info.key_size);
    AUTO_FREE char *values = must_calloc(WALK_BATCH, info.value_size);
    __u32 bucket = 0;

    while (!error) {
        __u32 count = WALK_BATCH;

        error = bpf_map_lookup_batch(fd, &bucket, &bucket, keys, values, &count, NULL);
        for (size_t i = 0; (!error || error == -ENOENT) && i < count; i++)
            each(context, keys + i * info.key_size, values + i * info.value_size);
    }
    return error == -ENOENT ? 0 : error;
}
