#include "base/bpffs.h"

#include <errno.h>
#include <linux/magic.h>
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

/* A mount lasts as long as its namespace has a process. */
static bool shares_mounts_with_init(void)
{
    struct stat own;
    struct stat init;

    return getpid() != 1 && stat("/proc/self/ns/mnt", &own) == 0 &&
           stat("/proc/1/ns/mnt", &init) == 0 && own.st_ino == init.st_ino;
}

int bpffs_mount(void)
{
    return shares_mounts_with_init() && mount("bpf", BPFFS_PATH, "bpf", 0, "mode=0700") == 0
               ? 0
               : -ENODEV;
}
