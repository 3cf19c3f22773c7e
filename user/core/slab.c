#include "core/slab.h"

#include <malloc.h>
#include <sys/param.h>

#include "base/memory.h"
#include "core/ticket.h"

#define TRIM_AFTER_TICKETS 8192
#define NO_ENTRY UINT32_MAX

struct chunk {
    struct heap_node node; /* in `roomy`, by its number */
    uint32_t first_free;
    uint32_t used;
    struct row rows[];
};

static uint32_t chunk_number(const struct slab *slab, uint32_t index)
{
    return index < slab->size.least ? 0 : (index - slab->size.least) / slab->size.step + 1;
}

static uint32_t chunk_start(const struct slab *slab, uint32_t number)
{
    return number ? slab->size.least + (number - 1) * slab->size.step : 0;
}

static uint32_t chunk_size(const struct slab *slab, uint32_t number)
{
    return number ? slab->size.step : slab->size.least;
}

static struct slab_entry *entry_in(struct chunk *chunk, uint32_t index)
{
    return &chunk->rows[index / ROW_ENTRIES].entries[index % ROW_ENTRIES];
}

static void link_free_entry(struct chunk *chunk, uint32_t index)
{
    *entry_in(chunk, index) = (struct slab_entry){.next_free = chunk->first_free};
    chunk->first_free = index;
}

static void link_free_entries(struct slab *slab, uint32_t number)
{
    struct chunk *chunk = slab->chunks[number];

    chunk->first_free = NO_ENTRY;
    for (uint32_t i = chunk_size(slab, number); i-- > 0;)
        if (!entry_in(chunk, i)->group && !entry_in(chunk, i)->ticket)
            link_free_entry(chunk, i);
    if (chunk->first_free != NO_ENTRY)
        heap_put(&slab->roomy, &chunk->node, number);
    else
        heap_remove(&slab->roomy, &chunk->node);
}

static void add_chunk(struct tickets *tickets, enum pool_kind kind, uint32_t number)
{
    struct slab *slab = &tickets->slabs[kind];
    uint32_t start = chunk_start(slab, number);
    uint32_t size = chunk_size(slab, number);
    struct chunk *chunk =
        must_calloc(1, sizeof(*chunk) + howmany(size, ROW_ENTRIES) * sizeof(struct row));

    if (number >= slab->chunk_count)
        slab->chunks = must_resize(slab->chunks, number + 1, sizeof(struct chunk *));
    while (slab->chunk_count <= number)
        slab->chunks[slab->chunk_count++] = NULL;
    slab->chunks[number] = chunk;
    slab->capacity += size;
    tickets->capacity = MAX(tickets->capacity, (start + size) * POOL_KINDS);
    for (uint32_t i = 0; i < size; i += ROW_ENTRIES)
        chunk->rows[i / ROW_ENTRIES].first_id = (start + i) * POOL_KINDS + kind;
    link_free_entries(slab, number);
}

void slabs_open(struct tickets *tickets, const struct pool_size sizes[POOL_KINDS])
{
    for (int kind = 0; kind < POOL_KINDS; kind++) {
        tickets->slabs[kind].size = sizes[kind];
        add_chunk(tickets, kind, 0);
    }
}

void slabs_close(struct tickets *tickets)
{
    for (struct slab *slab = tickets->slabs; slab < tickets->slabs + POOL_KINDS; slab++) {
        for (uint32_t number = 0; number < slab->chunk_count; number++)
            free(slab->chunks[number]);
        free(slab->chunks);
        heap_free(&slab->roomy);
    }
}

static bool shrink(struct slab *slab)
{
    uint32_t before = slab->capacity;

    for (uint32_t number = slab->chunk_count; number-- > 1;) {
        struct chunk *chunk = slab->chunks[number];

        if (slab->capacity - slab->count < slab->size.step + MIN(slab->size.step, slab->count))
            break;
        if (!chunk || chunk->used)
            continue;
        heap_remove(&slab->roomy, &chunk->node);
        free(chunk);
        slab->chunks[number] = NULL;
        slab->capacity -= slab->size.step;
    }
    while (!slab->chunks[slab->chunk_count - 1])
        slab->chunk_count--;
    return slab->capacity != before;
}

void slabs_shrink(struct tickets *tickets)
{
    bool shrunk = tickets->allocated_peak - tickets->allocated > TRIM_AFTER_TICKETS;

    tickets->capacity = 0;
    for (struct slab *slab = tickets->slabs; slab < tickets->slabs + POOL_KINDS; slab++) {
        shrunk |= shrink(slab);
        tickets->capacity =
            MAX(tickets->capacity, chunk_start(slab, slab->chunk_count) * POOL_KINDS);
    }
    if (!shrunk)
        return;
    malloc_trim(0);
    tickets->allocated_peak = tickets->allocated;
}

struct row *slab_row(const struct tickets *tickets, uint32_t id)
{
    const struct slab *slab = &tickets->slabs[id % POOL_KINDS];
    uint32_t index = id / POOL_KINDS;
    uint32_t number = chunk_number(slab, index);

    return number < slab->chunk_count && slab->chunks[number]
               ? &slab->chunks[number]->rows[(index - chunk_start(slab, number)) / ROW_ENTRIES]
               : NULL;
}

struct slab_entry *slab_entry(const struct tickets *tickets, uint32_t id)
{
    struct row *row = slab_row(tickets, id);

    return row ? &row->entries[(id - row->first_id) / POOL_KINDS] : NULL;
}

struct ticket *slab_allocate_ticket(struct tickets *tickets, uint32_t id)
{
    struct ticket *ticket = must_resize(NULL, 1, sizeof(*ticket));

    tickets->allocated++;
    tickets->allocated_peak = MAX(tickets->allocated_peak, tickets->allocated);
    *ticket = (struct ticket){.id = id};
    return ticket;
}

void slab_free_ticket(struct tickets *tickets, struct ticket *ticket)
{
    tickets->allocated--;
    free(ticket);
}

static struct chunk *count_use(struct tickets *tickets, uint32_t id, int change)
{
    struct slab *slab = &tickets->slabs[id % POOL_KINDS];
    struct chunk *chunk = slab->chunks[chunk_number(slab, id / POOL_KINDS)];

    chunk->used += change;
    slab->count += change;
    tickets->count += change;
    return chunk;
}

static uint32_t first_gap(const struct slab *slab)
{
    uint32_t number = 0;

    if (slab->capacity == chunk_start(slab, slab->chunk_count))
        return slab->chunk_count;
    while (slab->chunks[number])
        number++;
    return number;
}

struct ticket *slab_take(struct tickets *tickets, enum pool_kind kind)
{
    struct slab *slab = &tickets->slabs[kind];

    if (!slab->roomy.count)
        add_chunk(tickets, kind, first_gap(slab));

    struct chunk *chunk = CONTAINER_OF(heap_first(&slab->roomy), struct chunk, node);
    struct slab_entry *entry = entry_in(chunk, chunk->first_free);
    uint32_t id = chunk->rows[0].first_id + chunk->first_free * POOL_KINDS;

    chunk->first_free = entry->next_free;
    if (chunk->first_free == NO_ENTRY)
        heap_remove(&slab->roomy, &chunk->node);
    count_use(tickets, id, +1);
    return entry->ticket = slab_allocate_ticket(tickets, id);
}

struct ticket *slab_take_id(struct tickets *tickets, uint32_t id)
{
    if (!slab_row(tickets, id))
        add_chunk(tickets, id % POOL_KINDS,
                  chunk_number(&tickets->slabs[id % POOL_KINDS], id / POOL_KINDS));
    count_use(tickets, id, +1);
    return slab_entry(tickets, id)->ticket = slab_allocate_ticket(tickets, id);
}

void slabs_relink(struct tickets *tickets)
{
    for (struct slab *slab = tickets->slabs; slab < tickets->slabs + POOL_KINDS; slab++)
        for (uint32_t number = 0; number < slab->chunk_count; number++)
            if (slab->chunks[number])
                link_free_entries(slab, number);
}

void slab_give(struct tickets *tickets, struct ticket *ticket)
{
    struct slab *slab = &tickets->slabs[ticket->id % POOL_KINDS];
    struct chunk *chunk = count_use(tickets, ticket->id, -1);

    if (chunk->first_free == NO_ENTRY)
        heap_put(&slab->roomy, &chunk->node, chunk_number(slab, ticket->id / POOL_KINDS));
    link_free_entry(chunk, (ticket->id - chunk->rows[0].first_id) / POOL_KINDS);
}

static bool is_due_after(const struct ticket *ticket, const struct ticket *other)
{
    return ticket->timer.node.key > other->timer.node.key;
}

/* Those that linger briefly come in order too, so each search begins where the last one ended. */
static void insert_lingering(struct slab *slab, struct ticket *ticket)
{
    struct ticket **link = slab->last_inserted && !is_due_after(slab->last_inserted, ticket)
                               ? &slab->last_inserted->next
                               : &slab->oldest_lingering;

    while (!is_due_after(*link, ticket))
        link = &(*link)->next;
    ticket->next = *link;
    *link = slab->last_inserted = ticket;
}

static void append_lingering(struct slab *slab, struct ticket *ticket)
{
    slab->newest_lingering->next = ticket;
    slab->newest_lingering = ticket;
}

void slab_add_lingering(struct slab *slab, struct ticket *ticket)
{
    if (!slab->lingering++)
        slab->oldest_lingering = slab->newest_lingering = ticket;
    else if (is_due_after(slab->newest_lingering, ticket))
        insert_lingering(slab, ticket);
    else
        append_lingering(slab, ticket);
}

struct ticket *slab_pop_lingering(struct slab *slab)
{
    struct ticket *ticket = slab->oldest_lingering;

    slab->oldest_lingering = ticket->next;
    slab->lingering--;
    if (slab->last_inserted == ticket)
        slab->last_inserted = NULL;
    return ticket;
}
