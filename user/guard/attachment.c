#include "guard/attachment.h"

#include <errno.h>
#include <libgen.h>
#include <sys/inotify.h>

#include "base/hash.h"
#include "base/memory.h"
#include "guard/pins.h"

static const char *path_of(const struct guards *guards, const struct service_config *config)
{
    return config->cgroup ? config->cgroup : guards->root;
}

static uint64_t tag_of(const char *path)
{
    return hash_bytes(path, strlen(path));
}

static int attach(const struct guards *guards, struct cgroup *cgroup)
{
    AUTO_CLOSE int fd = cgroup_open(cgroup->path, &cgroup->id);

    return fd < 0 ? fd
                  : guard_pins_attach_cgroup(guards->conductor->instance, &guards->programs, fd,
                                             cgroup->id);
}

/* A cgroup that is missing is a mistake, unless it has been there and its server is stopped. */
static bool had_cgroup(const struct guards *guards, const struct service_config *config)
{
    uint32_t index = guarded_addresses_ask_kernel(&guards->programs, &config->guards[0]);

    return index < NOT_GUARDED &&
           guards->programs.states[index].cgroup_tag == tag_of(path_of(guards, config));
}

static char *prepare_service(struct guards *guards, const struct service_config *config)
{
    if (!config->cgroup && !guards->root && !(guards->root = cgroup_root()))
        return must_format("%s: a guard needs cgroup2, which is not mounted", config->name);

    struct cgroup cgroup = {path_of(guards, config), 0};
    int error = attach(guards, &cgroup);

    if (!error || (error == -ENOENT && had_cgroup(guards, config)))
        return NULL;
    return must_format("%s: cannot attach to the cgroup %s: %s", config->name, cgroup.path,
                       error == -EMEDIUMTYPE ? "it is not a directory of cgroup2"
                                             : strerror(-error));
}

char *attachment_prepare(struct guards *guards, const struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++) {
        const struct service_config *service = &config->services[i];
        char *fault = service->guard_count ? prepare_service(guards, service) : NULL;

        if (fault)
            return fault;
    }
    return NULL;
}

/* Returns whether it differs from the one that was there before. */
static bool follow(struct guards *guards, const struct service_config *config,
                   struct cgroups *present)
{
    struct event_queue *event_queue = &guards->conductor->event_queue;
    struct cgroup cgroup = {path_of(guards, config), 0};
    const struct cgroup *before = cgroups_find(&guards->cgroups, cgroup.path);
    AUTO_FREE char *parent = must_format("%s", cgroup.path);

    inotify_add_watch(guards->creations, dirname(parent), IN_CREATE);

    int error = attach(guards, &cgroup);

    if (error && error != -ENOENT) {
        guards_complain(guards, "cannot attach to the cgroup %s: %s", cgroup.path,
                        strerror(-error));
        cgroup.id = before ? before->id : cgroup.id;
    }
    cgroups_add(present, cgroup);
    if (before && before->id == cgroup.id)
        return false;
    if (!cgroup.id)
        announce(event_queue, "guard", config->name, "waiting for the cgroup %s to come back",
                 cgroup.path);
    else if (before)
        announce(event_queue, "guard", config->name, "attached to the new cgroup %s", cgroup.path);
    return true;
}

bool attachment_update(struct guards *guards)
{
    const struct conductor *conductor = guards->conductor;
    struct cgroups present = {};
    bool changed = false;

    for (size_t i = 0; i < conductor->config->service_count; i++) {
        const struct service_config *config = &conductor->config->services[i];

        if (!config->guard_count)
            continue;
        guards->programs.states[conductor->services[i]->index].cgroup_tag =
            tag_of(path_of(guards, config));
        if (!cgroups_find(&present, path_of(guards, config)))
            changed |= follow(guards, config, &present);
    }
    changed |= present.count != guards->cgroups.count;
    guard_pins_detach(conductor->instance, present.count ? &present : NULL);
    cgroups_free(changed ? &guards->cgroups : &present);
    if (changed)
        guards->cgroups = present;
    return changed;
}
