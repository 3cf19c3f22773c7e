/*
 * An established kernel-lane connection needs nothing of the daemon for long stretches. Its ticket
 * then dozes: it is packed into its seat, and what it has in common with others is kept once.
 */
#pragma once

#include <stdint.h>

#include <penstock/address.h>

#define DOZER_SPAN_BITS 24

struct conductor;
struct kin;
struct ticket;

struct dozer {
    struct address remote;
    uint64_t arrived : 44;
    uint64_t probes : 4;
    uint64_t port : 16;
    uint64_t waited : DOZER_SPAN_BITS;
    uint64_t probed_before_due : DOZER_SPAN_BITS;
    uint64_t remote_port : 16;
    uint32_t generation;
    uint32_t due;
};

/* Does nothing unless the ticket may doze. No pointer to it may be in use. */
void doze_if_settled(struct conductor *conductor, uint32_t id);
/* For a ticket that dozes. */
struct ticket *doze_wake(struct conductor *conductor, uint32_t id);
const struct service *doze_service(const struct kin *kin);
