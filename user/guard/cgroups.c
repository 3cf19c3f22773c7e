#include "guard/cgroups.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <uthash.h>

#include "base/memory.h"
#include "config/intern.h"

#define TOP_CGROUP_ID 1
#define KNOWN_MAX 4096

struct known_cgroup {
    uint64_t id;
    bool covered;
    UT_hash_handle hh;
};

int cgroup_open(const char *path, uint64_t *id)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs mounted;
    struct stat directory;

    if (fd < 0)
        return -errno;
    if (fstatfs(fd, &mounted) || mounted.f_type != CGROUP2_SUPER_MAGIC || fstat(fd, &directory)) {
        close(fd);
        return -EMEDIUMTYPE;
    }
    *id = directory.st_ino;
    return fd;
}

const char *cgroup_root(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    const char *root = NULL;
    char strings[2 * PATH_MAX];
    struct mntent mount;
    uint64_t id;

    if (!mounts)
        return NULL;
    while (!root && getmntent_r(mounts, &mount, strings, sizeof(strings))) {
        /* The list also has mounts that others hide. */
        AUTO_CLOSE int fd =
            strcmp(mount.mnt_type, "cgroup2") ? -1 : cgroup_open(mount.mnt_dir, &id);

        root = fd < 0 ? NULL : intern(mount.mnt_dir);
    }
    endmntent(mounts);
    return root;
}

const struct cgroup *cgroups_find(const struct cgroups *cgroups, const char *path)
{
    for (size_t i = 0; i < cgroups->count; i++)
        if (cgroups->at[i].path == path)
            return &cgroups->at[i];
    return NULL;
}

bool cgroups_has(const struct cgroups *cgroups, uint64_t id)
{
    for (size_t i = 0; i < cgroups->count; i++)
        if (cgroups->at[i].id == id)
            return true;
    return false;
}

/* Returns 1, 0, or -1 if the tree could not be read. */
static int tree_has(const char *path, uint64_t id)
{
    AUTO_FREE char *top = must_format("%s", path);
    FTS *tree = fts_open((char *[]){top, NULL},
                         FTS_COMFOLLOW | FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
    struct stat directory;
    int found = 0;

    if (!tree)
        return -1;
    for (const FTSENT *entry; found != 1 && (entry = fts_read(tree));) {
        if (entry->fts_info == FTS_DNR && entry->fts_errno != EACCES && entry->fts_errno != ENOENT)
            found = -1;
        if (entry->fts_info == FTS_D && stat(entry->fts_path, &directory) == 0 &&
            directory.st_ino == id)
            found = 1;
    }
    fts_close(tree);
    return found;
}

static void forget_answers(struct cgroups *cgroups)
{
    struct known_cgroup *known = cgroups->known;

    HASH_CLEAR(hh, cgroups->known);
    while (known) {
        struct known_cgroup *next = known->hh.next;

        free(known);
        known = next;
    }
}

bool cgroups_cover(struct cgroups *cgroups, uint64_t id)
{
    struct known_cgroup *known;
    int found = 0;

    HASH_FIND(hh, cgroups->known, &id, sizeof(id), known);
    if (known)
        return known->covered;
    for (size_t i = 0; !found && i < cgroups->count; i++)
        found = cgroups->at[i].id == TOP_CGROUP_ID ? 1 : tree_has(cgroups->at[i].path, id);
    /* If the tree cannot be read, a connection goes on counting, and the next call asks again. */
    if (found < 0)
        return true;
    if (HASH_COUNT(cgroups->known) == KNOWN_MAX)
        forget_answers(cgroups);
    known = must_calloc(1, sizeof(*known));
    *known = (struct known_cgroup){.id = id, .covered = found};
    HASH_ADD(hh, cgroups->known, id, sizeof(id), known);
    return found;
}

void cgroups_free(struct cgroups *cgroups)
{
    forget_answers(cgroups);
    free(cgroups->at);
    *cgroups = (struct cgroups){};
}
