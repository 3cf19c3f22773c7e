/*
 * An established kernel-lane connection needs nothing of the daemon for long stretches. Its ticket
 * is then packed into its slab entry, and what it has in common with others is kept once.
 */
#pragma once

#include <stdint.h>

#include <penstock/address.h>

#define PACKED_SPAN_BITS 24

struct packed_group;
struct ticket;
struct tickets;

struct packed_ticket {
    struct address remote;
    uint64_t arrived : 44;
    uint64_t probes : 4;
    uint64_t port : 16;
    uint64_t waited : PACKED_SPAN_BITS;
    uint64_t probed_before_due : PACKED_SPAN_BITS;
    uint64_t remote_port : 16;
    uint32_t generation;
    uint32_t due;
};

/* Does nothing unless the ticket can be packed. No pointer to it may be in use. */
void ticket_pack(struct tickets *tickets, uint32_t id);
/* For a ticket that is packed. */
struct ticket *ticket_unpack(struct tickets *tickets, uint32_t id);
const struct service *packed_group_service(const struct packed_group *group);
