#include "guard/cgroups.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <uthash.h>

#include "base/hash.h"
#include "config/array.h"
#include "config/intern.h"
#include "guard/state.h"

#define TOP_CGROUP_ID 1
#define KNOWN_MAX 4096

struct known_cgroup {
    uint64_t id;
    bool covered;
    UT_hash_handle hh;
};

/* Returns a descriptor or -errno: -EMEDIUMTYPE for a directory that is not of cgroup2. */
static int cgroup_open(const char *path, uint64_t *id)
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

/* Where the hierarchy is mounted, interned, or NULL. */
static const char *cgroup_root(void)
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

static const struct cgroup *cgroups_find(const struct cgroups *cgroups, const char *path)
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
        HASH_RELEASE(cgroups->known, free);
    known = must_calloc(1, sizeof(*known));
    *known = (struct known_cgroup){.id = id, .covered = found};
    HASH_ADD(hh, cgroups->known, id, sizeof(id), known);
    return found;
}

void cgroups_free(struct cgroups *cgroups)
{
    HASH_RELEASE(cgroups->known, free);
    free(cgroups->at);
    *cgroups = (struct cgroups){};
}

static uint64_t tag_of(const char *path)
{
    return hash_bytes(path, strlen(path));
}

static int attach(const struct guards *guards, struct cgroup *cgroup)
{
    AUTO_CLOSE int fd = cgroup_open(cgroup->path, &cgroup->id);

    return fd < 0 ? fd
                  : guard_pins_attach_cgroup(guards->setup.instance, &guards->programs, fd,
                                             cgroup->id);
}

char *cgroups_prepare(struct guards *guards, const struct service_config *config)
{
    if (!config->cgroup && !guards->root && !(guards->root = cgroup_root()))
        return must_format("%s: a guard needs cgroup2, which is not mounted", config->name);

    struct cgroup cgroup = {config->cgroup ?: guards->root, 0};
    int error = attach(guards, &cgroup);
    /* A missing cgroup is a mistake, unless this guard has had it: its server is then stopped. */
    uint32_t index = error == -ENOENT ? guards_find(guards, &config->guards[0]) : NOT_GUARDED;

    if (!error ||
        (index < NOT_GUARDED && guards->programs.states[index].cgroup_tag == tag_of(cgroup.path)))
        return NULL;
    return must_format("%s: cannot attach to the cgroup %s: %s", config->name, cgroup.path,
                       error == -EMEDIUMTYPE ? "it is not a directory of cgroup2"
                                             : strerror(-error));
}

/* Adds the service's cgroup to `present`. Returns whether it is not the one that was there. */
static bool track_cgroup(struct guards *guards, const struct guarded_service *service,
                         struct cgroups *present)
{
    struct cgroup cgroup = {service->cgroup, 0};
    const struct cgroup *before = cgroups_find(&guards->cgroups, cgroup.path);
    AUTO_FREE char *parent = must_format("%s", cgroup.path);

    inotify_add_watch(guards->inotify, dirname(parent), IN_CREATE);

    int error = attach(guards, &cgroup);

    if (error && error != -ENOENT) {
        guards_warn(guards, "cannot attach to the cgroup %s: %s", cgroup.path, strerror(-error));
        cgroup.id = before ? before->id : cgroup.id;
    }
    APPEND(present->at, present->count) = cgroup;
    if (before && before->id == cgroup.id)
        return false;
    if (!cgroup.id)
        guards_notify(guards, service->index, "waiting for the cgroup %s to come back",
                      cgroup.path);
    else if (before)
        guards_notify(guards, service->index, "attached to the new cgroup %s", cgroup.path);
    return true;
}

bool cgroups_update(struct guards *guards)
{
    struct cgroups present = {};
    bool changed = false;

    for (size_t i = 0; i < guards->service_count; i++) {
        const struct guarded_service *service = &guards->services[i];

        guards->programs.states[service->index].cgroup_tag = tag_of(service->cgroup);
        if (!cgroups_find(&present, service->cgroup))
            changed |= track_cgroup(guards, service, &present);
    }
    changed |= present.count != guards->cgroups.count;
    guard_pins_detach(guards->setup.instance, present.count ? &present : NULL);
    cgroups_free(changed ? &guards->cgroups : &present);
    if (changed)
        guards->cgroups = present;
    return changed;
}
