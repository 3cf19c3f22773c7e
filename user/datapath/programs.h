/* The loaded eBPF programs and the maps that the daemon shares with them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <penstock/messages.h>

#include "base/instance.h"

struct table_sizes {
    uint32_t flows;
    uint32_t sessions;
};

struct programs {
    struct penstock_bpf *skeleton;
    const char *unavailable; /* without a skeleton: why */
    bool left_pins;          /* without a skeleton: a load got as far as pinning maps */
    uint32_t max_flows;
    uint32_t services_used; /* no service has had this index or a higher one */
    /* Runs the queued commands and then this one, which gets the results. flows.h wraps it. */
    enum command_result (*run)(struct programs *programs, struct flow_command *command);

    struct conductor_state *conductor;
    struct service_state *services;
    struct next_hop *hops;
    struct port_roles *ports;
    struct doorbell *doorbell;
    struct flow_command *commands;
    struct tx_frame *tx_batch;
    enum chime *chime;

    struct {
        int flows, returns, sessions, session_returns, clients, listeners, sockets, access_rules,
            reports, closing;
    } map;
    struct {
        int refuse, admit, command, transmit, chime;
        int forward[HOP_LOCAL + 1]; /* by the kind of device */
    } program;
};

/*
 * Loads the programs, on the maps that another daemon has pinned if connections are open, and
 * always if `joining` one that still runs. Returns -EPERM in silence for want of privilege, or with
 * `unavailable` set for want of something else, and logs any other failure.
 */
int programs_load(struct programs *programs, const struct instance *instance,
                  struct table_sizes sizes, bool joining);
/* Shows the programs beside the maps, in place of the earlier daemon's. */
void programs_pin(const struct programs *programs, const struct instance *instance);
/* Leaves the pins. */
void programs_close(struct programs *programs);

/* Returns room for a command that gives no result, and runs before the next other one. */
struct flow_command *programs_enqueue(struct programs *programs);
void programs_run_queued(struct programs *programs);
/* Injects the first `count` frames of `tx_batch`. */
void programs_transmit(const struct programs *programs, unsigned count);
