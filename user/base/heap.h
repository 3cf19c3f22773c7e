/* An intrusive min-heap whose members can be moved or removed in O(log n). Zero is empty. */
#pragma once

#include <stdint.h>

struct heap_node {
    uint64_t key;
    uint32_t position; /* from 1; 0 while outside the heap */
};

struct heap {
    struct heap_node **nodes;
    /* Orders nodes with equal keys. May be NULL. */
    bool (*wins_tie)(const struct heap_node *a, const struct heap_node *b);
    uint32_t count;
    uint32_t capacity;
};

/* Adds the node, or moves it if it is a member already. */
void heap_put(struct heap *heap, struct heap_node *node, uint64_t key);
/* Does nothing to a node that is not a member. */
void heap_remove(struct heap *heap, struct heap_node *node);
struct heap_node *heap_first(const struct heap *heap);
void heap_free(struct heap *heap);
