#include "datapath/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <penstock.skel.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/pins.h"

/* Keeps the cookie clear of the small priorities that other software sets. */
#define COOKIE_BIT 0x40000000U

/* libbpf's messages matter only once a failure is known not to be a lack of privilege. */
static FILE *library_messages;

__attribute__((format(printf, 2, 0))) static int keep_message(enum libbpf_print_level level,
                                                              const char *format, va_list arguments)
{
    return level == LIBBPF_WARN ? vfprintf(library_messages, format, arguments) : 0;
}

static bool lacks_privilege(int error)
{
    return error == -EPERM || error == -EROFS || (error == -EACCES && geteuid() != 0);
}

static int load_failure(int error, const char *what)
{
    return lacks_privilege(error) ? -EPERM : log_failure(error, "cannot %s", what);
}

static uint32_t pinned_capacity(const struct instance *instance, const char *map)
{
    AUTO_CLOSE int fd = pins_open(instance, map);
    struct bpf_map_info info = {};
    __u32 size = sizeof(info);

    return bpf_obj_get_info_by_fd(fd, &info, &size) ? 0 : info.max_entries;
}

/* Earlier state is emptied only if no connection depends on it. */
static int review_earlier_state(const struct instance *instance, struct table_sizes *sizes,
                                bool joining)
{
    struct conductor_state state = {};
    int error = pins_read_conductor(instance, &state);

    if (error && error != -ENOENT)
        return load_failure(error, "read the pinned state");
    if (!error && state.format != STATE_FORMAT) {
        log_line("%s holds state of format %u, and this version reads format %u: "
                 "run the version that wrote it, or `penstock unload`",
                 instance->pin_directory, state.format, STATE_FORMAT);
        return -EPROTO;
    }

    bool here = !error && state.network_namespace == network_namespace_cookie();
    struct table_sizes pinned = {pinned_capacity(instance, "flows"),
                                 pinned_capacity(instance, "sessions")};

    if (here && pinned.flows == sizes->flows && pinned.sessions == sizes->sessions)
        return 0;

    bool needed = joining || state.places.count.forwarded || (here && pins_hold_slots(instance));

    if (error || !needed) {
        error = pins_remove(instance);
        error = error ?: pins_prepare(instance);
        return error ? load_failure(error, "replace the pinned state") : 0;
    }
    if (!here) {
        log_line("instance %s has connections open in another network namespace: "
                 "choose another --instance, or run `penstock unload --force`",
                 instance->name);
        return -EXDEV;
    }
    if (pinned.flows != sizes->flows)
        log_line("MaxFlows stays at %u until a start with no connection open", pinned.flows);
    if (pinned.sessions < sizes->sessions)
        log_line("the kernel lane holds only %u UDP sessions until a start with no connection open",
                 pinned.sessions);
    *sizes = pinned;
    return 0;
}

static int load_on_pins(struct penstock_bpf *skeleton, const struct instance *instance,
                        struct table_sizes sizes)
{
    struct bpf_map *map;

    bpf_map__set_max_entries(skeleton->maps.flows, sizes.flows);
    bpf_map__set_max_entries(skeleton->maps.returns, sizes.flows);
    bpf_map__set_max_entries(skeleton->maps.clients, sizes.flows);
    bpf_map__set_max_entries(skeleton->maps.sessions, sizes.sessions);
    bpf_map__set_max_entries(skeleton->maps.session_returns, sizes.sessions);
    bpf_object__for_each_map(map, skeleton->obj) {
        AUTO_FREE char *path = must_format("%s/%s", instance->pin_directory, bpf_map__name(map));
        bool scratch = bpf_map__is_internal(map) || map == skeleton->maps.commands ||
                       map == skeleton->maps.tx_batch || map == skeleton->maps.chime ||
                       map == skeleton->maps.quotations;

        if (!scratch)
            bpf_map__set_pin_path(map, path);
    }
    return penstock_bpf__load(skeleton);
}

void programs_pin(const struct programs *programs, const struct instance *instance)
{
    struct bpf_program *program;

    bpf_object__for_each_program(program, programs->skeleton->obj) {
        AUTO_FREE char *path =
            must_format("%s/%s", instance->pin_directory, bpf_program__name(program));

        unlink(path);
        if (bpf_program__pin(program, path))
            log_failure(-errno, "cannot pin %s", path);
    }
}

static size_t mapped_size(const struct bpf_map *map)
{
    return (size_t)bpf_map__max_entries(map) * bpf_map__value_size(map);
}

static void *map_into_memory(const struct bpf_map *map, int *error)
{
    void *memory =
        mmap(NULL, mapped_size(map), PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

    if (memory != MAP_FAILED)
        return memory;
    *error = -errno;
    return NULL;
}

static enum command_result run_command(struct programs *programs, struct flow_command *command)
{
    LIBBPF_OPTS(bpf_test_run_opts, run);

    command->queued = programs->commands->queued;
    *programs->commands = *command;

    int error = bpf_prog_test_run_opts(programs->program.command, &run);

    programs->commands->queued = 0;
    *command = *programs->commands;
    return error ? COMMAND_NO_ROOM : run.retval;
}

static int expose(struct programs *programs)
{
    const typeof(programs->skeleton->maps) *maps = &programs->skeleton->maps;
    const typeof(programs->skeleton->progs) *progs = &programs->skeleton->progs;
    int error = 0;

    programs->conductor = map_into_memory(maps->conductor, &error);
    programs->services = map_into_memory(maps->services, &error);
    programs->hops = map_into_memory(maps->hops, &error);
    programs->ports = map_into_memory(maps->ports, &error);
    programs->doorbell = map_into_memory(maps->doorbell, &error);
    programs->run = run_command;
    programs->commands = map_into_memory(maps->commands, &error);
    programs->tx_batch = map_into_memory(maps->tx_batch, &error);
    programs->chime = map_into_memory(maps->chime, &error);
    programs->map.flows = bpf_map__fd(maps->flows);
    programs->map.returns = bpf_map__fd(maps->returns);
    programs->map.sessions = bpf_map__fd(maps->sessions);
    programs->map.session_returns = bpf_map__fd(maps->session_returns);
    programs->map.clients = bpf_map__fd(maps->clients);
    programs->map.listeners = bpf_map__fd(maps->listeners);
    programs->map.sockets = bpf_map__fd(maps->sockets);
    programs->map.access_rules = bpf_map__fd(maps->access_rules);
    programs->map.reports = bpf_map__fd(maps->reports);
    programs->map.closing = bpf_map__fd(maps->closing);
    programs->program.refuse = bpf_program__fd(progs->penstock_refuse);
    programs->program.admit = bpf_program__fd(progs->penstock_admit);
    programs->program.command = bpf_program__fd(progs->penstock_order);
    programs->program.transmit = bpf_program__fd(progs->penstock_post);
    programs->program.chime = bpf_program__fd(progs->penstock_chime);
    programs->program.forward[HOP_ETHERNET] = bpf_program__fd(progs->penstock_ether);
    programs->program.forward[HOP_RAW_IP] = bpf_program__fd(progs->penstock_raw_ip);
    programs->program.forward[HOP_LOCAL] = bpf_program__fd(progs->penstock_lo);
    if (!error && !programs->conductor->format) {
        programs->conductor->cookie = arc4random() | COOKIE_BIT;
        programs->conductor->network_namespace = network_namespace_cookie();
        WRITE_ONCE(programs->conductor->format, STATE_FORMAT);
    }
    return error;
}

int programs_load(struct programs *programs, const struct instance *instance,
                  struct table_sizes sizes, bool joining)
{
    int error = pins_prepare(instance);

    *programs = (struct programs){};
    if (error == -ENODEV) {
        programs->unavailable = "no BPF file system is mounted at " BPFFS_PATH
                                ", and the daemon cannot mount one that would outlast it";
        return -EPERM;
    }
    error = error ? load_failure(error, "use the BPF file system")
                  : review_earlier_state(instance, &sizes, joining);
    if (error)
        return error;

    AUTO_FREE char *messages = NULL;
    size_t size;

    library_messages = open_memstream(&messages, &size);
    if (!library_messages)
        return -errno;
    libbpf_set_print(keep_message);
    programs->max_flows = sizes.flows;
    programs->skeleton = penstock_bpf__open();
    error = programs->skeleton ? load_on_pins(programs->skeleton, instance, sizes) : -errno;
    libbpf_set_print(NULL);
    fclose(library_messages);
    error = error ?: expose(programs);
    if (!error)
        return 0;
    programs_close(programs);
    rmdir(instance->pin_directory);
    if (!lacks_privilege(error))
        fputs(messages, stderr);
    return load_failure(error, "load the eBPF programs");
}

static void unmap(void *memory, const struct bpf_map *map)
{
    if (memory)
        munmap(memory, mapped_size(map));
}

void programs_close(struct programs *programs)
{
    struct penstock_bpf *skeleton = programs->skeleton;

    if (!skeleton)
        return;
    unmap(programs->conductor, skeleton->maps.conductor);
    unmap(programs->services, skeleton->maps.services);
    unmap(programs->hops, skeleton->maps.hops);
    unmap(programs->ports, skeleton->maps.ports);
    unmap(programs->doorbell, skeleton->maps.doorbell);
    unmap(programs->commands, skeleton->maps.commands);
    unmap(programs->tx_batch, skeleton->maps.tx_batch);
    unmap(programs->chime, skeleton->maps.chime);
    penstock_bpf__destroy(skeleton);
    *programs = (struct programs){};
}

struct flow_command *programs_enqueue(struct programs *programs)
{
    if (programs->commands->queued == QUEUED_COMMANDS_MAX)
        programs_run_queued(programs);
    return &programs->commands[++programs->commands->queued];
}

void programs_run_queued(struct programs *programs)
{
    if (programs->commands->queued)
        run_command(programs, &(struct flow_command){.opcode = OP_NONE});
}

void programs_transmit(const struct programs *programs, unsigned count)
{
    static const char blank[sizeof(programs->tx_batch->frame)];
    struct __sk_buff context = {.priority = programs->conductor->cookie, .cb = {count}};
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = blank, .data_size_in = programs->tx_batch->size,
                .ctx_in = &context, .ctx_size_in = sizeof(context));

    bpf_prog_test_run_opts(programs->program.transmit, &run);
}
