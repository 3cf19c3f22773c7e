#include "guard/pins.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/pins.h"

#define OWN_PREFIX "guard_"
/* Then the hook's number, and the id of its cgroup or 0. */
#define LINK_PREFIX OWN_PREFIX "link_"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool guard_pins_owns(const char *name)
{
    return starts_with(name, OWN_PREFIX);
}

bool guard_pins_exist(const struct instance *instance)
{
    AUTO_CLOSE int addresses = pins_open(instance, "guard_addresses");

    return addresses >= 0;
}

bool guard_pins_in_force(const struct instance *instance)
{
    AUTO_CLOSE int addresses = pins_open(instance, "guard_addresses");
    struct endpoint first;

    return addresses >= 0 && bpf_map_get_next_key(addresses, NULL, &first) == 0;
}

static void note_service(void *guarded, const void *, const void *index)
{
    setbit((uint8_t *)guarded, *(const uint32_t *)index % SERVICES_MAX);
}

struct index_set guard_pins_services(const struct instance *instance)
{
    AUTO_CLOSE int addresses = pins_open(instance, "guard_addresses");
    struct index_set guarded = {};

    map_walk(addresses, note_service, guarded.bits);
    return guarded;
}

/* The conductor's count less the guards' would not do: both change while they are read. */
unsigned guard_pins_count_others(const struct instance *instance)
{
    AUTO_CLOSE int services = pins_open(instance, "services");
    struct index_set guarded = guard_pins_services(instance);
    struct service_state state;
    unsigned count = 0;

    for (uint32_t index = 0; index < SERVICES_MAX; index++)
        if (!isset(guarded.bits, index) && bpf_map_lookup_elem(services, &index, &state) == 0)
            count += state.places.count.forwarded;
    return count;
}

static int attach(const struct instance *instance, const struct guard_programs *programs,
                  enum guard_hook hook, int target, uint64_t id)
{
    const struct bpf_program *program = programs->hooks[hook];
    AUTO_FREE char *path =
        must_format("%s/" LINK_PREFIX "%u_%" PRIu64, instance->pin_directory, hook, id);

    if (access(path, F_OK) == 0)
        return 0;

    AUTO_CLOSE int link = bpf_link_create(bpf_program__fd(program), target,
                                          bpf_program__expected_attach_type(program), NULL);

    return link < 0 ? link : bpf_obj_pin(link, path);
}

int guard_pins_attach_namespace(const struct instance *instance,
                                const struct guard_programs *programs)
{
    AUTO_CLOSE int own = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

    return own < 0 ? -errno : attach(instance, programs, HOOK_SK_LOOKUP, own, 0);
}

int guard_pins_attach_cgroup(const struct instance *instance, const struct guard_programs *programs,
                             int fd, uint64_t id)
{
    int error = 0;

    for (enum guard_hook hook = 0; !error && hook < HOOK_SK_LOOKUP; hook++)
        error = attach(instance, programs, hook, fd, id);
    return error;
}

struct pinned_link {
    const char *name;
    enum guard_hook hook;
    uint64_t cgroup;
};

static bool next_link(DIR *directory, struct pinned_link *link)
{
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        char *rest;

        if (!starts_with(entry->d_name, LINK_PREFIX))
            continue;
        link->name = entry->d_name;
        link->hook = strtoul(entry->d_name + strlen(LINK_PREFIX), &rest, 10) % HOOK_COUNT;
        link->cgroup = *rest ? strtoull(rest + 1, NULL, 10) : 0;
        return true;
    }
    if (directory)
        closedir(directory);
    return false;
}

void guard_pins_renew(const struct instance *instance, const struct guard_programs *programs)
{
    DIR *directory = opendir(instance->pin_directory);

    for (struct pinned_link link; next_link(directory, &link);) {
        AUTO_CLOSE int fd = pins_open(instance, link.name);

        bpf_link_update(fd, bpf_program__fd(programs->hooks[link.hook]), NULL);
    }
}

void guard_pins_detach(const struct instance *instance, const struct cgroups *kept)
{
    DIR *directory = opendir(instance->pin_directory);

    for (struct pinned_link link; next_link(directory, &link);) {
        if (kept && (link.hook == HOOK_SK_LOOKUP || cgroups_has(kept, link.cgroup)))
            continue;

        AUTO_CLOSE int fd = pins_open(instance, link.name);

        /* Unpinning alone would detach it only some time later. */
        bpf_link_detach(fd);
        unlinkat(dirfd(directory), link.name, 0);
    }
}
