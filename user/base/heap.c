#include "base/heap.h"

#include <stdlib.h>

#include "base/memory.h"

static void place(struct heap *heap, struct heap_node *node, uint32_t position)
{
    heap->nodes[position] = node;
    node->position = position;
}

static bool precedes(const struct heap *heap, const struct heap_node *a, const struct heap_node *b)
{
    return a->key != b->key ? a->key < b->key : heap->wins_tie && heap->wins_tie(a, b);
}

static void sift(struct heap *heap, struct heap_node *node, uint32_t position)
{
    for (; position > 1 && precedes(heap, node, heap->nodes[position / 2]); position /= 2)
        place(heap, heap->nodes[position / 2], position);
    for (uint32_t child = position * 2; child <= heap->count; child = position * 2) {
        if (child < heap->count && precedes(heap, heap->nodes[child + 1], heap->nodes[child]))
            child++;
        if (!precedes(heap, heap->nodes[child], node))
            break;
        place(heap, heap->nodes[child], position);
        position = child;
    }
    place(heap, node, position);
}

void heap_put(struct heap *heap, struct heap_node *node, uint64_t key)
{
    if (!node->position && heap->count + 1 >= heap->capacity) {
        heap->capacity = heap->capacity * 2 + 4;
        heap->nodes = must_resize(heap->nodes, heap->capacity, sizeof(struct heap_node *));
    }
    node->key = key;
    sift(heap, node, node->position ?: ++heap->count);
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (!node->position)
        return;

    struct heap_node *last = heap->nodes[heap->count--];

    if (last != node)
        sift(heap, last, node->position);
    node->position = 0;
}

struct heap_node *heap_first(const struct heap *heap)
{
    return heap->count ? heap->nodes[1] : NULL;
}

void heap_free(struct heap *heap)
{
    free(heap->nodes);
    *heap = (struct heap){};
}
