#include "daemon/resources.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/pins.h"
#include "core/guarding.h"
#include "core/listeners.h"
#include "core/relay_lane.h"
#include "core/reports.h"
#include "core/service.h"
#include "core/sweep.h"
#include "core/ticket.h"
#include "core/unload.h"
#include "guard/pins.h"
#include "relay/udp_socket.h"

/* Maps, programs, netlink and the like; then control clients and port blocks; then pipes. */
#define FIXED_DESCRIPTORS 61
#define SPARE_DESCRIPTORS_MAX 512
#define PIPE_DESCRIPTORS_MAX 512

static void share_out_descriptors(struct conductor *conductor)
{
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);

    unsigned all = (unsigned)MIN(limit.rlim_cur, INT32_MAX);
    unsigned rest = all - MIN(all, FIXED_DESCRIPTORS);
    unsigned pipes = MIN(rest / 16, PIPE_DESCRIPTORS_MAX);

    conductor->descriptors = rest - MIN(rest / 4, SPARE_DESCRIPTORS_MAX) - pipes;
    conductor->relays.pipes_left = pipes / 2;
}

int resources_open(struct conductor *conductor, const struct config *config)
{
    pools_open(&conductor->tickets, config->pools);
    conductor->sessions.inbox = must_resize(NULL, 1, sizeof(struct inbox));
    conductor->sessions.generation = arc4random();
    conductor->injector.fd = -1;
    conductor->last_tick = conductor->started = conductor->loop.now = clock_now();
    conductor->relays.tell = relay_lane_on_news;
    conductor->relays.now = &conductor->loop.now;
    conductor->loop.base = event_base_new();
    share_out_descriptors(conductor);

    int error = event_queue_open(&conductor->event_queue);
    int relay_error = relays_open(&conductor->relays);

    error = conductor->loop.base ? MIN(error, relay_error) : -ENOMEM;
    return error ? log_failure(error, "cannot start") : 0;
}

static int load_programs(struct conductor *conductor, const struct config *config, bool joining)
{
    struct programs *programs = &conductor->programs;
    struct conductor_state pinned;

    /* A daemon that has pinned nothing has no gate on its sockets, and they cannot get one now. */
    if (joining && pins_read_conductor(conductor->instance, &pinned) == -ENOENT) {
        programs->unavailable = "the daemon that this one took over from had no eBPF";
        return -EPERM;
    }

    int error = programs_load(programs, conductor->instance,
                              (struct table_sizes){config->max_flows, config->pools[POOL_UDP].most},
                              joining);

    if (error)
        return error;
    conductor->injector.programs = programs;
    error = injector_open(&conductor->injector, programs->conductor->cookie);
    if (error != -EPERM || joining || programs->conductor->places.count.forwarded)
        return error ? log_failure(error == -EPERM ? -EACCES : error, "cannot send packets") : 0;
    kernel_unload(conductor->instance, false, &(struct unload_result){});
    programs_close(programs);
    return error;
}

int resources_load(struct conductor *conductor, const struct config *config, bool joining)
{
    int error = load_programs(conductor, config, joining);

    if (error == -EPERM) {
        conductor->programs.unavailable = conductor->programs.unavailable ?: NO_EBPF_TEXT;
        log_line("every connection goes by relay: %s", conductor->programs.unavailable);
        conductor->state = must_calloc(1, sizeof(*conductor->state));
        conductor->service_states = must_calloc(SERVICES_MAX, sizeof(struct service_state));
        guarding_open(conductor);
        return 0;
    }
    if (error)
        return error;
    conductor->ebpf = true;
    conductor->state = conductor->programs.conductor;
    conductor->service_states = conductor->programs.services;
    guarding_open(conductor);
    error = reports_open(conductor);
    error = error ? error : perch_open(conductor);
    error = error ? error : conntrack_open(&conductor->conntrack);
    return error ? log_failure(error, "cannot talk to the kernel") : 0;
}

/* The first stateful rule turns connection tracking on. */
static void on_firewall_change(void *context)
{
    struct conductor *conductor = context;

    conductor->conntrack.checked_at = 0;
}

int resources_watch_network(struct conductor *conductor)
{
    struct topology *topology = &conductor->topology;

    topology->programs = conductor->ebpf ? &conductor->programs : NULL;
    topology->dormant = conductor->ebpf;
    topology->instance = conductor->instance;
    topology->changed = sweep_on_network_change;
    topology->firewall_changed = on_firewall_change;
    topology->context = conductor;

    int error = topology_open(topology, conductor->loop.base);

    return error ? log_failure(error, "cannot read the host's network") : 0;
}

void resources_engage(struct conductor *conductor, const struct config *config)
{
    relays_allow_threads(&conductor->relays,
                         config->workers ? config->workers : config_usable_cpus());
    sweep_start(conductor);
    if (!conductor->ebpf)
        return;
    programs_pin(&conductor->programs, conductor->instance);
    port_supply_open(&conductor->ports, config->source_ports, &conductor->programs,
                     conductor->instance);
    if (!conductor->ports.claimed_count)
        log_line("every connection goes by relay: no source port is free. SourcePorts needs some "
                 "that no other instance has, and that are outside ip_local_port_range or in "
                 "ip_local_reserved_ports");
    if (guarding_needs_devices(config) || conductor->tickets.count ||
        guard_pins_count_others(conductor->instance))
        topology_wake(&conductor->topology);
}

void resources_release_connections(struct conductor *conductor)
{
    guarding_close(conductor);
    listeners_close(conductor);
    tickets_free(conductor);
    services_reap(conductor, true);
}

/* Returns whether anything stays for the next daemon. */
static bool leave_kernel(const struct conductor *conductor)
{
    struct unload_result result;
    int error = kernel_leave(conductor->instance, &result);

    if (result.guards)
        log_line("the guards stay in force until `penstock --instance %s unload`",
                 conductor->instance->name);
    if (result.held)
        log_line("slots are still held for ended connections: start again to keep them, "
                 "or run `penstock --instance %s unload`",
                 conductor->instance->name);
    if (error == -EBUSY)
        log_line("%u connections keep flowing in the kernel: start again to adopt them, "
                 "or run `penstock --instance %s unload --force`",
                 result.open, conductor->instance->name);
    else if (error)
        log_failure(error, "cannot unload");
    return error || result.guards || result.held;
}

bool resources_close(struct conductor *conductor)
{
    free(conductor->services);
    free(conductor->sessions.inbox);
    free(conductor->sweep.departed.at);
    heap_free(&conductor->loop.timers);
    relays_close(&conductor->relays);
    topology_close(&conductor->topology);
    port_pools_free(&conductor->pools);
    port_supply_close(&conductor->ports);
    conntrack_close(&conductor->conntrack);
    injector_close(&conductor->injector);
    perch_close(conductor);
    reports_close(conductor);
    event_queue_close(&conductor->event_queue);

    bool state_stays = conductor->programs.skeleton && leave_kernel(conductor);

    programs_close(&conductor->programs);
    if (!conductor->ebpf) {
        free(conductor->state);
        free(conductor->service_states);
    }
    if (conductor->loop.base)
        event_base_free(conductor->loop.base);
    return state_stays;
}
