/* The conductor owns every part of the core. One thread runs it. Failures are logged. */
#pragma once

#include "core/listeners.h"
#include "core/slab.h"
#include "core/sweep.h"
#include "core/udp_session.h"
#include "datapath/datapath.h"
#include "sched/wait_mode.h"

struct conductor {
    const struct instance *instance;
    struct loop loop;
    struct datapath datapath;
    struct relays relays;
    struct event_queue events;
    struct tickets tickets;
    struct services services;
    struct listeners listeners;
    struct sessions sessions;
    struct sweep sweep;
    struct wait_mode wait_mode;
    _Atomic uint64_t last_tick;
};

/* Call conductor_close() after this, whatever fails later. */
int conductor_open(struct conductor *conductor, const struct config *config);
/* Changes nothing that a running daemon would notice, if `joining` one. */
int conductor_load(struct conductor *conductor, const struct config *config, bool joining);
/* For the instance's only daemon: attaches the forwarder and claims source ports. */
void conductor_engage(struct conductor *conductor, const struct config *config);

/* Handles reports and timers, and serves waiters. Returns whether it has left no work over. */
bool conductor_turn(struct conductor *conductor);
/* The same without the timers. */
void conductor_catch_up(struct conductor *conductor);
/* Call about once a second. */
void conductor_tick(struct conductor *conductor);

/* Closes the listeners, and turns away whoever has not reached a backend. */
void conductor_stop(struct conductor *conductor);
/* Ends the relayed connections. */
void conductor_release_connections(struct conductor *conductor);
/* Leaves in the kernel only what open connections need. Returns whether that is anything. */
bool conductor_close(struct conductor *conductor);
