#include "datapath/datapath.h"

#include <bpf/libbpf.h>
#include <errno.h>

#include "base/log.h"
#include "base/pins.h"
#include "datapath/fallback.h"

/* More than the ring holds, so a drain sees all that was there at its start, yet ends in a flood.
 */
#define DRAIN_MAX (1 << 15)

static int on_report(void *context, void *report, size_t)
{
    struct datapath *datapath = context;

    if (datapath->on_report)
        datapath->on_report(datapath->context, report);
    return ++datapath->reports_read < DRAIN_MAX ? 0 : -EAGAIN;
}

/* Returns -EPERM if the daemon is to run without eBPF. */
static int load_programs(struct datapath *datapath, const struct config *config, bool joining)
{
    struct programs *programs = &datapath->programs;
    struct table_sizes sizes = {config->max_flows, config->pools[POOL_UDP].most};
    struct conductor_state pinned;

    /* A daemon that has pinned nothing has no gate on its sockets, and they cannot get one now. */
    if (joining && pins_read_conductor(datapath->instance, &pinned) == -ENOENT) {
        programs->unavailable = "the daemon that this one took over from had no eBPF";
        return -EPERM;
    }

    int error = programs_load(programs, datapath->instance, sizes, joining);

    if (error)
        return error;
    error = injector_open(&datapath->injector, programs->conductor->cookie);
    if (error != -EPERM || joining || programs->conductor->places.count.forwarded)
        return error ? log_failure(error == -EPERM ? -EACCES : error, "cannot send packets") : 0;
    programs_close(programs);
    programs->left_pins = true;
    return error;
}

int datapath_load(struct datapath *datapath, const struct config *config, bool joining)
{
    struct programs *programs = &datapath->programs;
    int error = load_programs(datapath, config, joining);

    datapath->pools =
        (struct port_pools){.supply = &datapath->ports, .history_lost_at = datapath->loop->now};
    if (error == -EPERM) {
        fallback_open(programs);
        log_line("every connection goes by relay: %s", programs->unavailable);
        return 0;
    }
    if (error)
        return error;
    datapath->injector.programs = datapath->topology.programs = programs;
    datapath->ring = ring_buffer__new(programs->map.reports, on_report, datapath, NULL);
    error = datapath->ring ? conntrack_open(&datapath->conntrack) : -errno;
    return error ? log_failure(error, "cannot talk to the kernel") : 0;
}

int datapath_watch_network(struct datapath *datapath, void (*on_change)(void *), void *context)
{
    struct topology *topology = &datapath->topology;

    topology->instance = datapath->instance;
    topology->conntrack = &datapath->conntrack;
    topology->changed = on_change;
    topology->context = context;

    int error = topology_open(topology, datapath->loop->base);

    return error ? log_failure(error, "cannot read the host's network") : 0;
}

void datapath_engage(struct datapath *datapath, struct port_range source_ports)
{
    if (datapath->programs.unavailable)
        return;
    programs_pin(&datapath->programs, datapath->instance);
    port_supply_open(&datapath->ports, source_ports, &datapath->programs, datapath->instance);
    if (!datapath->ports.claimed_count)
        log_line("every connection goes by relay: no source port is free. SourcePorts needs some "
                 "that no other instance has, and that are outside ip_local_port_range or in "
                 "ip_local_reserved_ports");
}

void datapath_close(struct datapath *datapath)
{
    topology_close(&datapath->topology);
    port_pools_free(&datapath->pools, true, 0);
    port_supply_close(&datapath->ports);
    conntrack_close(&datapath->conntrack);
    injector_close(&datapath->injector);
    ring_buffer__free(datapath->ring);
    fallback_close(&datapath->programs);
    programs_close(&datapath->programs);
}

bool datapath_drain(struct datapath *datapath)
{
    /* A report must not be dated before it was made, or its timeouts would be early. */
    loop_read_clock(datapath->loop);
    datapath->reports_read = 0;
    return datapath->ring && ring_buffer__consume(datapath->ring) != 0;
}

void datapath_wake_for(struct datapath *datapath, enum wake wake)
{
    enum wake *wanted = &datapath->programs.doorbell->wake;

    /* A daemon that is about to sleep looks at the ring once more, and that must come after. */
    if (wake == WAKE_NEVER)
        WRITE_ONCE(*wanted, wake);
    else
        __atomic_store_n(wanted, wake, __ATOMIC_SEQ_CST);
}

void datapath_flush(struct datapath *datapath)
{
    /* First, or it could remove the entry of a connection that the packets below lead to. */
    conntrack_flush(&datapath->conntrack);
    injector_flush(&datapath->injector);
}

void datapath_tick(struct datapath *datapath)
{
    port_pools_free(&datapath->pools, false, datapath->loop->now);
    if (datapath->ports.roles)
        port_supply_refresh(&datapath->ports);
}

enum relay_reason datapath_unreported_reason(const struct datapath *datapath, uint32_t service)
{
    const struct programs *programs = &datapath->programs;

    return programs->unavailable ? RELAY_REASON_NO_EBPF
                                 : READ_ONCE(programs->services[service].unticketed_because);
}

static bool undo_nat(struct datapath *datapath, struct tuple *client)
{
    return conntrack_is_active(&datapath->conntrack, datapath->loop->now) &&
           conntrack_undo_nat(&datapath->conntrack, client);
}

enum relay_reason datapath_judge_arrival(struct datapath *datapath, const struct tuple *client,
                                         uint32_t ifindex)
{
    struct topology *topology = &datapath->topology;
    const struct device *device = topology_device(topology, ifindex);
    struct route route = topology_route_to(topology, client);
    struct tuple sent = *client;

    if (route.relay_reason != NO_RELAY_REASON)
        return route.relay_reason;
    /* The answers would leave by another device, and such a rule may be there to prevent that. */
    if (topology->programs->hops[route.hop].ifindex != ifindex &&
        topology_rules(topology).need_packet)
        return RELAY_REASON_ROUTE;
    /* Answers to a local client cross netfilter, which undoes its NAT. These would not. */
    if (device && device->link.is_bridge && undo_nat(datapath, &sent))
        return RELAY_REASON_INDIRECT;
    return NO_RELAY_REASON;
}

/*
 * NAT comes before tc on the loopback device and on a bridge. To conntrack, a copy of the
 * translated SYN would be another connection, so the original has to meet the same rule again.
 */
void datapath_repeat_syn(struct datapath *datapath, const struct tuple *client,
                         const struct syn *syn)
{
    const struct device *device = topology_device(&datapath->topology, syn->ifindex);
    bool local = device && device->link.kind == HOP_LOCAL;
    struct tuple sent = *client;
    bool translated = (local || (device && device->link.is_bridge)) && undo_nat(datapath, &sent);

    if (translated && local)
        inject_syn_through_output(&sent, syn);
    else
        inject_syn(&datapath->injector, INJECT_HAND_BACK,
                   topology_arrival_hop(&datapath->topology, syn->ifindex), &sent, syn);
}

void datapath_reset_syn(struct datapath *datapath, const struct tuple *client,
                        const struct syn *syn)
{
    datapath_untrack(datapath, client);
    inject_segment(
        &datapath->injector, topology_route_to(&datapath->topology, client).hop, client,
        (struct bare_segment){.ack = ntohl(syn->tcp.seq) + 1, .flags = FLAG_RST | FLAG_ACK});
}

/* A local client's packets go on crossing netfilter, and need their entry. */
void datapath_untrack(struct datapath *datapath, const struct tuple *client)
{
    if (conntrack_is_active(&datapath->conntrack, datapath->loop->now) &&
        !topology_route_to(&datapath->topology, client).local)
        conntrack_forget(&datapath->conntrack, client);
}
