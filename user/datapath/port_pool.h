/*
 * The source ports between one source address and one backend. A freed port stays unused for as
 * long as the supply allows. If it is needed sooner, what the backend remembers of it decides the
 * flips.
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
    struct port_pools *pools;
    uint32_t users;
    uint64_t history_from;   /* what the backend remembers from before then is unknown */
    size_t fresh;            /* the first index in the supply that this pool has not used */
    uint8_t *adopted;        /* a bit for each port that was taken before it was fresh */
    struct free_port *freed; /* a circular buffer, oldest first */
    uint32_t first, count, capacity;
    bool needs_sequence; /* a later timestamp, which does for Linux, has not been enough */
    UT_hash_handle hh;
};

struct port_grant {
    uint16_t port; /* 0: none is free */
    bool reused;   /* the backend may remember an earlier connection from it */
    struct port_history history;
};

struct port_pools {
    struct port_pool *by_key;
    struct port_supply *supply;
    uint64_t history_lost_at; /* the daemon's start, or when a pool was last freed */
    bool has_unused;
};

/* `back` is a tuple of the backend's packets. Each user puts the pool back; NULL does nothing. */
struct port_pool *port_pool_get(struct port_pools *pools, struct tuple back);
void port_pool_put(struct port_pool *pool);
/* Frees those that have no user, or `all`. */
void port_pools_free(struct port_pools *pools, bool all, uint64_t now);

/* The tuple of the backend's packets to one of the pool's ports. */
struct tuple port_pool_tuple(const struct port_pool *pool, uint16_t port);

struct port_grant port_pool_take(struct port_pool *pool, const struct syn_numbers *syn,
                                 uint64_t now);
void port_pool_give(struct port_pool *pool, uint16_t port, struct port_history history,
                    uint64_t now);
/* About how many are taken. */
static inline size_t port_pool_taken(const struct port_pool *pool)
{
    return pool->fresh > pool->count ? pool->fresh - pool->count : 0;
}

/* Marks a port as taken by a connection that is older than the pool. */
void port_pool_adopt(struct port_pool *pool, uint16_t port);

/* The flips that put a SYN ahead of a port's history. */
unsigned port_flips(const struct port_pool *pool, const struct port_history *history,
                    const struct syn_numbers *syn);
