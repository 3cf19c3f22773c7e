#include "guard/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include <guard.skel.h>

#include "base/memory.h"
#include "base/pins.h"

#define STATES_SIZE (SERVICES_MAX * sizeof(struct guard_state))
/* Of the maps and pins that belong to guards. */
#define OWN_PREFIX "guard_"
/* Then the hook's number, and the id of its cgroup or 0. */
#define LINK_PREFIX OWN_PREFIX "link_"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

__attribute__((format(printf, 2, 0))) static int
print_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level == LIBBPF_WARN ? vfprintf(stderr, format, arguments) : 0;
}

/* The object declares all of the gate's maps too, and uses four of them. */
static void set_pin_paths(struct guard_bpf *skeleton, const struct instance *instance)
{
    const typeof(skeleton->maps) *maps = &skeleton->maps;
    struct bpf_map *map;

    bpf_object__for_each_map(map, skeleton->obj) {
        AUTO_FREE char *path = must_format("%s/%s", instance->pin_directory, bpf_map__name(map));

        if (bpf_map__is_internal(map))
            continue;
        if (starts_with(bpf_map__name(map), OWN_PREFIX) || map == maps->conductor ||
            map == maps->services || map == maps->clients || map == maps->access_rules)
            bpf_map__set_pin_path(map, path);
        else
            bpf_map__set_autocreate(map, false);
    }
}

static int load(struct guard_bpf *skeleton, const struct guard_setup *setup)
{
    int cpus = libbpf_num_possible_cpus();
    struct bpf_map_info clients = {};
    __u32 size = sizeof(clients);
    int error = cpus < 0 ? cpus : bpf_obj_get_info_by_fd(setup->clients_map, &clients, &size);

    if (error)
        return error;
    skeleton->rodata->cpu_count = cpus;
    skeleton->rodata->max_flows = setup->max_flows;
    bpf_map__set_max_entries(skeleton->maps.guard_claims, cpus);
    bpf_map__set_max_entries(skeleton->maps.guard_sockets, setup->max_flows);
    bpf_map__set_max_entries(skeleton->maps.clients, clients.max_entries);
    set_pin_paths(skeleton, setup->instance);
    libbpf_set_print(print_warning);
    error = guard_bpf__load(skeleton);
    libbpf_set_print(NULL);
    return error;
}

static void *map_memory(const struct bpf_map *map, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static int find_handles(struct guard_programs *programs)
{
    const struct guard_bpf *skeleton = programs->skeleton;

    programs->hooks[HOOK_SOCK_RELEASE] = skeleton->progs.penstock_close;
    programs->hooks[HOOK_SOCK_OPS] = skeleton->progs.penstock_track;
    programs->hooks[HOOK_INGRESS] = skeleton->progs.penstock_claim;
    programs->hooks[HOOK_SK_LOOKUP] = skeleton->progs.penstock_screen;
    programs->map.addresses = bpf_map__fd(skeleton->maps.guard_addresses);
    programs->map.sockets = bpf_map__fd(skeleton->maps.guard_sockets);
    programs->map.listeners = bpf_map__fd(skeleton->maps.guard_listeners);
    programs->map.resets = bpf_map__fd(skeleton->maps.guard_resets);
    programs->host = map_memory(skeleton->maps.guard_host, sizeof(struct guard_host));
    programs->states = map_memory(skeleton->maps.guard_states, STATES_SIZE);
    return programs->host && programs->states ? 0 : -ENOMEM;
}

int guard_programs_load(struct guard_programs *programs, const struct guard_setup *setup)
{
    *programs = (struct guard_programs){.skeleton = guard_bpf__open()};
    return programs->skeleton ? load(programs->skeleton, setup) ?: find_handles(programs) : -errno;
}

void guard_programs_unpin(const struct guard_programs *programs)
{
    struct bpf_map *map;

    bpf_object__for_each_map(map, programs->skeleton->obj) {
        if (bpf_map__pin_path(map) && starts_with(bpf_map__name(map), OWN_PREFIX))
            bpf_map__unpin(map, NULL);
    }
}

void guard_programs_close(struct guard_programs *programs)
{
    if (programs->host)
        munmap(programs->host, sizeof(struct guard_host));
    if (programs->states)
        munmap(programs->states, STATES_SIZE);
    guard_bpf__destroy(programs->skeleton);
}

bool guard_programs_run(const struct guard_programs *programs, struct guard_command command)
{
    LIBBPF_OPTS(bpf_test_run_opts, run);
    int program = bpf_program__fd(programs->skeleton->progs.penstock_survey);

    programs->skeleton->bss->command = command;
    return bpf_prog_test_run_opts(program, &run) == 0 && run.retval == 0;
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

    for (struct pinned_link link; next_link(directory, &link);)
        if (!kept || (link.hook != HOOK_SK_LOOKUP && !cgroups_has(kept, link.cgroup)))
            pins_unpin(instance, link.name);
}
