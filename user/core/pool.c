#include "core/pool.h"

#include <malloc.h>
#include <sys/param.h>

#include "base/memory.h"
#include "core/model.h"

#define SPARES_KEPT 1024
#define NO_SEAT UINT32_MAX

struct chunk {
    struct heap_node node; /* in `roomy`, by its number */
    uint32_t first_free;
    uint32_t used;
    struct row rows[];
};

static uint32_t chunk_number(const struct pool *pool, uint32_t index)
{
    return index < pool->size.least ? 0 : (index - pool->size.least) / pool->size.step + 1;
}

static uint32_t chunk_start(const struct pool *pool, uint32_t number)
{
    return number ? pool->size.least + (number - 1) * pool->size.step : 0;
}

static uint32_t chunk_size(const struct pool *pool, uint32_t number)
{
    return number ? pool->size.step : pool->size.least;
}

static struct ticket_seat *seat_in(struct chunk *chunk, uint32_t index)
{
    return &chunk->rows[index / ROW_SEATS].seats[index % ROW_SEATS];
}

static void link_free_seat(struct chunk *chunk, uint32_t index)
{
    *seat_in(chunk, index) = (struct ticket_seat){.next_free = chunk->first_free};
    chunk->first_free = index;
}

static void link_free_seats(struct pool *pool, uint32_t number)
{
    struct chunk *chunk = pool->chunks[number];

    chunk->first_free = NO_SEAT;
    for (uint32_t i = chunk_size(pool, number); i-- > 0;)
        if (!seat_in(chunk, i)->kin && !seat_in(chunk, i)->ticket)
            link_free_seat(chunk, i);
    if (chunk->first_free != NO_SEAT)
        heap_put(&pool->roomy, &chunk->node, number);
    else
        heap_remove(&pool->roomy, &chunk->node);
}

static void add_chunk(struct tickets *tickets, enum pool_kind kind, uint32_t number)
{
    struct pool *pool = &tickets->pools[kind];
    uint32_t start = chunk_start(pool, number);
    uint32_t size = chunk_size(pool, number);
    struct chunk *chunk =
        must_calloc(1, sizeof(*chunk) + howmany(size, ROW_SEATS) * sizeof(struct row));

    if (number >= pool->chunk_count)
        pool->chunks = must_resize(pool->chunks, number + 1, sizeof(struct chunk *));
    while (pool->chunk_count <= number)
        pool->chunks[pool->chunk_count++] = NULL;
    pool->chunks[number] = chunk;
    pool->capacity += size;
    tickets->capacity = MAX(tickets->capacity, (start + size) * POOL_KINDS);
    for (uint32_t i = 0; i < size; i += ROW_SEATS)
        chunk->rows[i / ROW_SEATS].first_id = (start + i) * POOL_KINDS + kind;
    link_free_seats(pool, number);
}

void pools_open(struct tickets *tickets, const struct pool_size sizes[POOL_KINDS])
{
    for (int kind = 0; kind < POOL_KINDS; kind++) {
        tickets->pools[kind].size = sizes[kind];
        add_chunk(tickets, kind, 0);
    }
}

static struct ticket *pop_spare(struct tickets *tickets)
{
    struct ticket *ticket = tickets->spares;

    tickets->spares = ticket->next;
    tickets->spare_count--;
    return ticket;
}

void pools_close(struct tickets *tickets)
{
    while (tickets->spares)
        free(pop_spare(tickets));
    for (struct pool *pool = tickets->pools; pool < tickets->pools + POOL_KINDS; pool++) {
        for (uint32_t number = 0; number < pool->chunk_count; number++)
            free(pool->chunks[number]);
        free(pool->chunks);
        heap_free(&pool->roomy);
    }
}

static bool shrink(struct pool *pool)
{
    uint32_t before = pool->capacity;

    for (uint32_t number = pool->chunk_count; number-- > 1;) {
        struct chunk *chunk = pool->chunks[number];

        if (pool->capacity - pool->count < pool->size.step + MIN(pool->size.step, pool->count))
            break;
        if (!chunk || chunk->used)
            continue;
        heap_remove(&pool->roomy, &chunk->node);
        free(chunk);
        pool->chunks[number] = NULL;
        pool->capacity -= pool->size.step;
    }
    while (!pool->chunks[pool->chunk_count - 1])
        pool->chunk_count--;
    return pool->capacity != before;
}

void pools_shrink(struct tickets *tickets)
{
    bool shrunk = tickets->spare_count > 8 * SPARES_KEPT;

    while (tickets->spare_count > SPARES_KEPT)
        free(pop_spare(tickets));
    tickets->capacity = 0;
    for (struct pool *pool = tickets->pools; pool < tickets->pools + POOL_KINDS; pool++) {
        shrunk |= shrink(pool);
        tickets->capacity =
            MAX(tickets->capacity, chunk_start(pool, pool->chunk_count) * POOL_KINDS);
    }
    if (shrunk)
        malloc_trim(0);
}

struct row *pool_row(const struct tickets *tickets, uint32_t id)
{
    const struct pool *pool = &tickets->pools[id % POOL_KINDS];
    uint32_t index = id / POOL_KINDS;
    uint32_t number = chunk_number(pool, index);

    return number < pool->chunk_count && pool->chunks[number]
               ? &pool->chunks[number]->rows[(index - chunk_start(pool, number)) / ROW_SEATS]
               : NULL;
}

struct ticket_seat *pool_seat(const struct tickets *tickets, uint32_t id)
{
    struct row *row = pool_row(tickets, id);

    return row ? &row->seats[(id - row->first_id) / POOL_KINDS] : NULL;
}

struct ticket *pool_embody(struct tickets *tickets, uint32_t id)
{
    struct ticket *ticket =
        tickets->spares ? pop_spare(tickets) : must_resize(NULL, 1, sizeof(*ticket));

    *ticket = (struct ticket){.id = id};
    return ticket;
}

void pool_disembody(struct tickets *tickets, struct ticket *ticket)
{
    ticket->phase = PHASE_FREE;
    ticket->service = NULL;
    LL_PREPEND(tickets->spares, ticket);
    tickets->spare_count++;
}

static struct chunk *count_use(struct tickets *tickets, uint32_t id, int change)
{
    struct pool *pool = &tickets->pools[id % POOL_KINDS];
    struct chunk *chunk = pool->chunks[chunk_number(pool, id / POOL_KINDS)];

    chunk->used += change;
    pool->count += change;
    tickets->count += change;
    return chunk;
}

static uint32_t first_gap(const struct pool *pool)
{
    uint32_t number = 0;

    if (pool->capacity == chunk_start(pool, pool->chunk_count))
        return pool->chunk_count;
    while (pool->chunks[number])
        number++;
    return number;
}

struct ticket *pool_take(struct tickets *tickets, enum pool_kind kind)
{
    struct pool *pool = &tickets->pools[kind];

    if (!pool->roomy.count)
        add_chunk(tickets, kind, first_gap(pool));

    struct chunk *chunk = CONTAINER_OF(heap_first(&pool->roomy), struct chunk, node);
    struct ticket_seat *seat = seat_in(chunk, chunk->first_free);
    uint32_t id = chunk->rows[0].first_id + chunk->first_free * POOL_KINDS;

    chunk->first_free = seat->next_free;
    if (chunk->first_free == NO_SEAT)
        heap_remove(&pool->roomy, &chunk->node);
    count_use(tickets, id, +1);
    return seat->ticket = pool_embody(tickets, id);
}

struct ticket *pool_take_id(struct tickets *tickets, uint32_t id)
{
    if (!pool_row(tickets, id))
        add_chunk(tickets, id % POOL_KINDS,
                  chunk_number(&tickets->pools[id % POOL_KINDS], id / POOL_KINDS));
    count_use(tickets, id, +1);
    return pool_seat(tickets, id)->ticket = pool_embody(tickets, id);
}

void pools_relink(struct tickets *tickets)
{
    for (struct pool *pool = tickets->pools; pool < tickets->pools + POOL_KINDS; pool++)
        for (uint32_t number = 0; number < pool->chunk_count; number++)
            if (pool->chunks[number])
                link_free_seats(pool, number);
}

void pool_give(struct tickets *tickets, struct ticket *ticket)
{
    struct pool *pool = &tickets->pools[ticket->id % POOL_KINDS];
    struct chunk *chunk = count_use(tickets, ticket->id, -1);

    if (chunk->first_free == NO_SEAT)
        heap_put(&pool->roomy, &chunk->node, chunk_number(pool, ticket->id / POOL_KINDS));
    link_free_seat(chunk, (ticket->id - chunk->rows[0].first_id) / POOL_KINDS);
    pool_disembody(tickets, ticket);
}

static bool is_due_after(const struct ticket *ticket, const struct ticket *other)
{
    return ticket->timer.node.key > other->timer.node.key;
}

/* Those that linger briefly come in order too, so each search begins where the last one ended. */
static void insert_lingering(struct pool *pool, struct ticket *ticket)
{
    struct ticket **link = pool->last_inserted && !is_due_after(pool->last_inserted, ticket)
                               ? &pool->last_inserted->next
                               : &pool->oldest_lingering;

    while (!is_due_after(*link, ticket))
        link = &(*link)->next;
    ticket->next = *link;
    *link = pool->last_inserted = ticket;
}

static void append_lingering(struct pool *pool, struct ticket *ticket)
{
    pool->newest_lingering->next = ticket;
    pool->newest_lingering = ticket;
}

void pool_add_lingering(struct pool *pool, struct ticket *ticket)
{
    if (!pool->lingering++)
        pool->oldest_lingering = pool->newest_lingering = ticket;
    else if (is_due_after(pool->newest_lingering, ticket))
        insert_lingering(pool, ticket);
    else
        append_lingering(pool, ticket);
}

struct ticket *pool_pop_lingering(struct pool *pool)
{
    struct ticket *ticket = pool->oldest_lingering;

    pool->oldest_lingering = ticket->next;
    pool->lingering--;
    if (pool->last_inserted == ticket)
        pool->last_inserted = NULL;
    return ticket;
}
