/*
 * The kernel's side of the conductor: the eBPF programs, their maps, and what the daemon needs to
 * use them. datapath_load() decides whether there is eBPF. Without it the same calls work on the
 * stand-ins of fallback.h, and every route has RELAY_REASON_NO_EBPF.
 */
#pragma once

#include "base/loop.h"
#include "datapath/inject.h"
#include "datapath/port_pool.h"
#include "datapath/topology.h"
#include "net/conntrack.h"

struct datapath {
    const struct instance *instance;
    struct loop *loop;
    void (*on_report)(void *context, const struct report *report);
    void *context;

    struct programs programs;
    struct topology topology;
    struct injector injector;
    struct conntrack conntrack;
    struct port_supply ports;
    struct port_pools pools;
    struct ring_buffer *ring;
    unsigned reports_read; /* in the drain that is under way */
};

/*
 * These two log a failure, and change nothing that a running daemon would notice if `joining` one.
 * Fill in `instance` and `loop` first. That daemon must have stopped scheduling before the second.
 */
int datapath_load(struct datapath *datapath, const struct config *config, bool joining);
int datapath_watch_network(struct datapath *datapath, void (*on_change)(void *), void *context);
/* For the instance's only daemon: pins the programs and claims source ports. */
void datapath_engage(struct datapath *datapath, struct port_range source_ports);
/* Leaves all that is pinned or attached. */
void datapath_close(struct datapath *datapath);

/* Passes the pending reports to `on_report`, up to a bound. Returns whether there were any. */
bool datapath_drain(struct datapath *datapath);
/* Says which reports are to wake the daemon. */
void datapath_wake_for(struct datapath *datapath, enum wake wake);
/* Sends the commands and packets that are queued. */
void datapath_flush(struct datapath *datapath);
/* Call about once a second. */
void datapath_tick(struct datapath *datapath);

/* Why a connection that the gate did not report goes by relay. */
enum relay_reason datapath_unreported_reason(const struct datapath *datapath, uint32_t service);

/* The rest are about a client's first packet, which tc saw on the device `ifindex`. */
enum relay_reason datapath_judge_arrival(struct datapath *datapath, const struct tuple *client,
                                         uint32_t ifindex);
/* Makes a held SYN arrive again, for the listener. */
void datapath_repeat_syn(struct datapath *datapath, const struct tuple *client,
                         const struct syn *syn);
void datapath_reset_syn(struct datapath *datapath, const struct tuple *client,
                        const struct syn *syn);
/* Removes its conntrack entry, since netfilter will see no more of the connection. */
void datapath_untrack(struct datapath *datapath, const struct tuple *client);
