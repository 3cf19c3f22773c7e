/*
 * The seats of tickets. Each protocol has a pool, which grows and shrinks in chunks. New tickets
 * sit in the lowest chunk with room, so that the higher ones empty when the load falls.
 */
#pragma once

#include "base/loop.h"
#include "config/config.h"
#include "core/doze.h"

#define ROW_SEATS 64

/* Free if it has neither `kin` nor `ticket`. */
struct ticket_seat {
    struct kin *kin; /* while its ticket dozes */
    union {
        struct {
            struct ticket *ticket;
            uint32_t next_free;
        };
        struct dozer dozer;
    };
};

static_assert(sizeof(struct ticket_seat) == 48,
              "this is most of what a connection costs the daemon");

/* Its dozing tickets share one timer. */
struct row {
    struct timer timer;
    struct conductor *conductor;
    uint32_t first_id;
    uint32_t dozing;
    struct ticket_seat seats[ROW_SEATS];
};

struct pool {
    struct pool_size size;
    struct chunk **chunks; /* NULL where one has been given back */
    uint32_t chunk_count;
    struct heap roomy;
    uint32_t capacity;
    uint32_t count;
    struct ticket *oldest_lingering;
    struct ticket *newest_lingering;
    struct ticket *last_inserted; /* ahead of the newest, or NULL */
    uint32_t lingering;
};

/* A ticket's id is its index in its pool, times POOL_KINDS, plus the pool's kind. */
struct tickets {
    struct pool pools[POOL_KINDS];
    uint32_t capacity; /* above every id */
    uint32_t count;
    struct kin *kins;
    struct ticket *spares;
    uint32_t spare_count;
};

void pools_open(struct tickets *tickets, const struct pool_size sizes[POOL_KINDS]);
/* Every ticket must have been given back. */
void pools_close(struct tickets *tickets);
/* Gives back the chunks that are empty, but for one step of room. */
void pools_shrink(struct tickets *tickets);

/* These two return NULL if no chunk holds that id. */
struct row *pool_row(const struct tickets *tickets, uint32_t id);
struct ticket_seat *pool_seat(const struct tickets *tickets, uint32_t id);

/* These two pass the ceiling if they must. The ticket is blank but for its `id`. */
struct ticket *pool_take(struct tickets *tickets, enum pool_kind kind);
/* After the last call of this one, pools_relink() must come before any other that takes. */
struct ticket *pool_take_id(struct tickets *tickets, uint32_t id);
void pools_relink(struct tickets *tickets);
void pool_give(struct tickets *tickets, struct ticket *ticket);

/* Lingering tickets form a list, in the order of the deadlines in their idle timers. */
void pool_add_lingering(struct pool *pool, struct ticket *ticket);
struct ticket *pool_pop_lingering(struct pool *pool);

/* A ticket's memory, apart from its seat. It reads as PHASE_FREE until it is used again or shrunk.
 */
struct ticket *pool_embody(struct tickets *tickets, uint32_t id);
void pool_disembody(struct tickets *tickets, struct ticket *ticket);
