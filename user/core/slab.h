/*
 * Where tickets live. Each protocol's `Pool` is a slab of entries, which grows and shrinks in
 * chunks. New tickets go to the lowest chunk with room, so that the higher ones empty when the load
 * falls. An entry points to its ticket, or holds it packed.
 */
#pragma once

#include "base/loop.h"
#include "config/config.h"
#include "core/packing.h"

#define ROW_ENTRIES 64

/* Covers four retransmissions of a FIN whose ACK was lost. */
#define TCP_LINGER_MS 4000
/* So long is a session's port kept from other clients, for whom a late reply is not meant. */
#define UDP_LINGER_MS 60000

/* Free if it has neither `group` nor `ticket`. */
struct slab_entry {
    struct packed_group *group; /* while its ticket is packed */
    union {
        struct {
            struct ticket *ticket;
            uint32_t next_free;
        };
        struct packed_ticket packed;
    };
};

static_assert(sizeof(struct slab_entry) == 48,
              "this is most of what a connection costs the daemon");

/* Its packed tickets share one timer. */
struct row {
    struct timer timer;
    struct tickets *tickets;
    uint32_t first_id;
    uint32_t packed_count;
    struct slab_entry entries[ROW_ENTRIES];
};

struct slab {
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

/* A ticket's id is its index in its slab, times POOL_KINDS, plus the slab's kind. */
struct tickets {
    struct loop *loop;
    struct datapath *datapath;
    struct slab slabs[POOL_KINDS];
    uint32_t capacity; /* above every id */
    uint32_t count;
    struct packed_group *groups;
    struct ticket *freed; /* in this turn; a caller may still read their phase */
    uint32_t allocated;
    uint32_t allocated_peak; /* since memory last went back to the system */

    struct handshake *in_handshake; /* by the client's tuple */
    uint32_t confirming;
    uint64_t last_reset_at; /* of those */
    unsigned sockets;       /* of relayed UDP sessions */
};

static inline void tickets_count_socket(struct tickets *tickets, int change)
{
    tickets->sockets += change;
    tickets->loop->descriptors_used += change;
}

void slabs_open(struct tickets *tickets, const struct pool_size sizes[POOL_KINDS]);
/* Every ticket must have been given back. */
void slabs_close(struct tickets *tickets);
/* Gives back the chunks that are empty, but for one step of room. */
void slabs_shrink(struct tickets *tickets);

/* These two return NULL if no chunk holds that id. */
struct row *slab_row(const struct tickets *tickets, uint32_t id);
struct slab_entry *slab_entry(const struct tickets *tickets, uint32_t id);

/* These two pass the ceiling if they must. The ticket is blank but for its `id`. */
struct ticket *slab_take(struct tickets *tickets, enum pool_kind kind);
/* After the last call of this one, slabs_relink() must come before any other that takes. */
struct ticket *slab_take_id(struct tickets *tickets, uint32_t id);
void slabs_relink(struct tickets *tickets);
/* Frees its entry, but not its memory. */
void slab_give(struct tickets *tickets, struct ticket *ticket);

/* Lingering tickets form a list, in the order of the deadlines in their idle timers. */
void slab_add_lingering(struct slab *slab, struct ticket *ticket);
struct ticket *slab_pop_lingering(struct slab *slab);

/* A ticket's memory, apart from its entry. */
struct ticket *slab_allocate_ticket(struct tickets *tickets, uint32_t id);
void slab_free_ticket(struct tickets *tickets, struct ticket *ticket);
