/*
 * Ranges of addresses that the host's routes, routing rules and IPsec policies cannot tell apart.
 * One route lookup then serves every client in a range.
 */
#pragma once

#include "net/ipsec.h"

#define ROUTE_CLASS_EDGES_MAX 8192

struct route_classes {
    unsigned __int128 *edges; /* sorted: where each class starts */
    size_t count;             /* 0: every address is a class of its own */
    bool too_many;            /* once so, the tables are not read again */
};

void route_classes_load(struct route_classes *classes, const struct ipsec_policies *ipsec);
/* The first address of the address's class. */
struct address route_classes_find(const struct route_classes *classes,
                                  const struct address *address);
