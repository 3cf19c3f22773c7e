/*
 * The source ports between one source address and one backend. A freed port rests for as long as
 * the supply allows. If it is needed sooner, what the backend remembers of it decides the flips.
 */
#pragma once

#include <uthash.h>

#include "datapath/port_supply.h"

/* As long as Linux keeps TIME_WAIT, with a margin for its timer wheel. */
#define TIME_WAIT_MS 70000

/* What a backend in TIME_WAIT holds against the next SYN. Numbers are as on its wire. */
struct port_history {
    uint32_t seq;
    uint32_t timestamp; /* 0: none */
    bool in_time_wait;
};

struct syn_numbers {
    uint32_t isn;
    uint32_t timestamp;
    bool has_timestamp;
};

struct free_port {
    struct port_history history;
    uint32_t freed_at;
    uint16_t port;
};

struct port_pool {
    struct tuple key; /* the backend's tuple, without a local port */
    struct port_supply *supply;
    size_t fresh;           /* the first index in the supply that this pool has not used */
    uint8_t *adopted;       /* a bit for each port that was taken before it was fresh */
    struct free_port *ring; /* oldest first */
    uint32_t first, count, capacity;
    bool needs_sequence; /* a later timestamp, which does for Linux, has not been enough */
    UT_hash_handle hh;
};

struct port_grant {
    uint16_t port; /* 0: none is free */
    bool reused;   /* so soon that the backend may remember it */
    struct port_history history;
};

struct port_pool *port_pool_for(struct port_pool **pools, struct port_supply *supply,
                                const struct address *source, const struct endpoint *backend);
void port_pools_free(struct port_pool **pools);

/* The tuple of the backend's packets to one of the pool's ports. */
struct tuple port_pool_tuple(const struct port_pool *pool, uint16_t port);

struct port_grant port_pool_take(struct port_pool *pool, const struct syn_numbers *syn,
                                 uint64_t now);
void port_pool_give(struct port_pool *pool, uint16_t port, struct port_history history,
                    uint64_t now);
/* About how many are in use or resting. */
static inline size_t port_pool_taken(const struct port_pool *pool)
{
    return pool->fresh > pool->count ? pool->fresh - pool->count : 0;
}

/* Marks a port as taken by a connection that is older than the pool. */
void port_pool_adopt(struct port_pool *pool, uint16_t port);

/* The flips that put a SYN ahead of a port's history. */
unsigned port_flips(const struct port_pool *pool, const struct port_history *history,
                    const struct syn_numbers *syn);
