#include "base/bpffs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define FOLDER "/penstock"
#define INIT_BPFFS_PATH "/proc/1/root" BPFFS_PATH

bool bpffs_holds(const char *path)
{
    struct statfs mounted;

    return statfs(path, &mounted) == 0 && mounted.f_type == BPF_FS_MAGIC;
}

/*
 * A sandbox may show the folder alone. `ip netns exec` hides the whole file system behind a new
 * /sys, but process 1 still sees it.
 */
const char *bpffs_pin_root(void)
{
    bool in_sight = bpffs_holds(BPFFS_PATH FOLDER) || bpffs_holds(BPFFS_PATH);

    return in_sight || !bpffs_holds(INIT_BPFFS_PATH) ? BPFFS_PATH FOLDER : INIT_BPFFS_PATH FOLDER;
}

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

int bpffs_mount(void)
{
    return shares_mounts_with_init() && mount("bpf", BPFFS_PATH, "bpf", 0, "mode=0700") == 0
               ? 0
               : -ENODEV;
}
