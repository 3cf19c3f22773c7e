#include "guard/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/mman.h>

#include <guard.skel.h>

#include "base/memory.h"
#include "guard/pins.h"

#define STATES_SIZE (SERVICES_MAX * sizeof(struct guard_state))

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
        if (guard_pins_owns(bpf_map__name(map)) || map == maps->conductor ||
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

    int error = programs->skeleton ? load(programs->skeleton, setup) : -errno;

    return error ? error : find_handles(programs);
}

void guard_programs_unpin(const struct guard_programs *programs)
{
    struct bpf_map *map;

    bpf_object__for_each_map(map, programs->skeleton->obj) {
        if (bpf_map__pin_path(map) && guard_pins_owns(bpf_map__name(map)))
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
