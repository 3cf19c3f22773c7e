#include "sched/queue.h"

#include <sys/param.h>
#include <uthash.h>

#include "base/memory.h"

/* A client's waiters. */
struct queue_share {
    uint64_t client;
    uint64_t last_round;
    uint32_t waiting;
    UT_hash_handle hh;
};

static struct sched_ticket *ticket_of(const struct heap_node *node)
{
    return CONTAINER_OF(node, struct sched_ticket, node);
}

static bool came_first(const struct heap_node *a, const struct heap_node *b)
{
    return ticket_of(a)->number < ticket_of(b)->number;
}

void queue_init(struct queue *queue)
{
    *queue = (struct queue){};
    for (int level = 0; level < QUEUE_LEVELS; level++)
        queue->levels[level].ready.wins_tie = came_first;
}

void queue_free(struct queue *queue)
{
    for (int level = 0; level < QUEUE_LEVELS; level++)
        heap_free(&queue->levels[level].ready);
    HASH_RELEASE(queue->shares, free);
}

static struct queue_share *share_of(struct queue *queue, uint64_t client)
{
    struct queue_share *share;

    HASH_FIND(hh, queue->shares, &client, sizeof(client), share);
    if (!share) {
        share = must_calloc(1, sizeof(*share));
        share->client = client;
        HASH_ADD(hh, queue->shares, client, sizeof(client), share);
    }
    return share;
}

static void count_share(struct queue *queue, const struct sched_ticket *ticket)
{
    struct queue_share *share = share_of(queue, ticket->client);

    share->waiting++;
    share->last_round = MAX(share->last_round, ticket->node.key);
}

void queue_join(struct queue *queue, struct sched_ticket *ticket)
{
    struct queue_level *level = &queue->levels[ticket->level];

    ticket->node.key = level->last_round;
    ticket->has_share = queue->fair;
    if (!queue->fair)
        return;
    /* Never the round being served, or clients that come one by one would keep it from ending. */
    ticket->node.key = MAX(level->served_round, share_of(queue, ticket->client)->last_round) + 1;
    level->last_round = MAX(level->last_round, ticket->node.key);
    count_share(queue, ticket);
}

void queue_adopt(struct queue *queue, const struct sched_ticket *ticket)
{
    struct queue_level *level = &queue->levels[ticket->level];
    uint64_t round = ticket->node.key;

    level->served_round = level->last_round ? MIN(level->served_round, round) : round;
    level->last_round = MAX(level->last_round, round);
    if (ticket->has_share)
        count_share(queue, ticket);
}

void queue_set_ready(struct queue *queue, struct sched_ticket *ticket, bool ready)
{
    struct heap *heap = &queue->levels[ticket->level].ready;

    if (ready)
        heap_put(heap, &ticket->node, ticket->node.key);
    else
        heap_remove(heap, &ticket->node);
    queue->occupied &= ~(1U << ticket->level);
    queue->occupied |= (uint32_t)(heap->count > 0) << ticket->level;
}

void queue_leave(struct queue *queue, struct sched_ticket *ticket, bool served)
{
    struct queue_level *level = &queue->levels[ticket->level];

    queue_set_ready(queue, ticket, false);
    if (served)
        level->served_round = MAX(level->served_round, ticket->node.key);
    if (!ticket->has_share)
        return;

    struct queue_share *share = share_of(queue, ticket->client);

    ticket->has_share = false;
    if (--share->waiting == 0) {
        HASH_DEL(queue->shares, share);
        free(share);
    }
}

static uint64_t due_time(const struct queue *queue, const struct sched_ticket *ticket)
{
    return ticket->arrived + (uint64_t)ticket->level * queue->aging;
}

struct sched_ticket *queue_first(const struct queue *queue)
{
    struct sched_ticket *first = NULL;

    for (uint32_t levels = queue->occupied; levels; levels &= levels - 1) {
        struct sched_ticket *head =
            ticket_of(heap_first(&queue->levels[__builtin_ctz(levels)].ready));

        if (!first || due_time(queue, head) < due_time(queue, first))
            first = head;
    }
    return first;
}
