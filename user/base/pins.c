#include "base/pins.h"

#include <bpf/bpf.h>
#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bpffs.h"
#include "base/log.h"
#include "base/memory.h"

#define WALK_BATCH 4096

static int make_directory(const char *path)
{
    return mkdir(path, 0700) && errno != EEXIST ? -errno : 0;
}

int pins_prepare(const struct instance *instance)
{
    AUTO_FREE char *path = must_format("%s", instance->pin_directory);
    const char *parent = dirname(path);

    if (!bpffs_holds(parent) && !bpffs_holds(dirname(strdupa(parent)))) {
        if (bpffs_mount())
            return -ENODEV;
        log_line("mounted a BPF file system at " BPFFS_PATH);
    }

    int error = make_directory(parent);

    return error ? error : make_directory(instance->pin_directory);
}

int pins_open(const struct instance *instance, const char *name)
{
    AUTO_FREE char *path = must_format("%s/%s", instance->pin_directory, name);

    return bpf_obj_get(path);
}

int pins_remove(const struct instance *instance)
{
    DIR *directory = opendir(instance->pin_directory);

    if (!directory)
        return -errno;
    /* First, so that what an interruption leaves is not taken for state. */
    unlinkat(dirfd(directory), "conductor", 0);
    for (const struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        if (entry->d_type == DT_DIR)
            continue;

        AUTO_CLOSE int fd = pins_open(instance, entry->d_name);

        /* Unpinning alone detaches a link only some time later. This fails for other objects. */
        bpf_link_detach(fd);
        unlinkat(dirfd(directory), entry->d_name, 0);
    }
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
