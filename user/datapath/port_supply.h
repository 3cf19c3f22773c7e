/*
 * The source ports that this instance may use: those of its range that the host's own connections
 * never pick, in blocks that it has claimed against other instances. A claim is a socket
 * name, which settles races between daemons, and a mark in the pinned map, which outlasts them.
 */
#pragma once

#include <stddef.h>

#include <penstock/state.h>

#include "config/config.h"
#include "datapath/programs.h"

#define PORT_BLOCK_SIZE 1024
#define PORT_BLOCKS (PORT_COUNT / PORT_BLOCK_SIZE)

struct port_supply {
    struct port_range range;
    const struct instance *instance;
    struct port_roles *roles;
    char *host_settings;      /* the text that `allowed` was made from */
    bool allowed[PORT_COUNT]; /* in the range, and not the host's */
    size_t usable_count;      /* of those */
    bool usable[PORT_COUNT];  /* allowed, and in a block that is claimed */
    int claims[PORT_BLOCKS];  /* sockets, or -1 */
    bool has_block[PORT_BLOCKS];
    bool is_listed[PORT_BLOCKS]; /* its ports are in `claimed` */
    bool exhausted;              /* until the next refresh */
    uint16_t claimed[PORT_COUNT];
    size_t claimed_count;
};

/* Claims the blocks in which an earlier daemon's connections have ports, and gives up its others.
 */
void port_supply_open(struct port_supply *supply, struct port_range range,
                      const struct programs *programs, const struct instance *instance);
void port_supply_close(struct port_supply *supply);
/* Lets a successor claim the blocks. They stay in use here. */
void port_supply_release_claims(struct port_supply *supply);
/* Follows changes to the host's settings. */
void port_supply_refresh(struct port_supply *supply);
/* The port at `index` in an order that never changes, or 0 past the last that can be claimed. */
uint16_t port_supply_at(struct port_supply *supply, size_t index);
