/* Keeping the programs on the cgroups that the configuration names, as those come and go. */
#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/inotify.h>

#include "base/hash.h"
#include "config/array.h"
#include "guard/pins.h"
#include "guard/state.h"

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

char *attachment_prepare(struct guards *guards, const struct service_config *config)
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

bool attachment_update(struct guards *guards)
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
