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
    uint32_t max_flows;

    struct conductor_state *conductor;
    struct service_state *services;
    struct next_hop *hops;
    struct port_roles *ports;
    struct doorbell *doorbell;
    struct flow_command *command;
    struct tx_frame *tx_batch;
    enum chime *chime;

    struct {
        int flows, returns, sessions, session_returns, clients, listeners, sockets, access_rules,
            reports, closing;
    } map;
    struct {
        int refuse, admit, command, post, chime;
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

/* Runs `programs->order`, after setting these three fields of it. */
enum command_result programs_order(struct programs *programs, enum opcode opcode,
                                   const struct tuple *tuple, uint32_t generation);
/* The same for one that needs only the plan and the hops. It runs ahead of the next other one. */
void programs_queue_order(struct programs *programs, enum opcode opcode, const struct tuple *tuple,
                          uint32_t generation);
void programs_run_queued(struct programs *programs);
/* Injects the first `count` letters of the outbox. */
void programs_post(const struct programs *programs, unsigned count);
