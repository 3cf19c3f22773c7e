/* Allocation that ends the process when memory is gone, and scope-bound cleanup. */
#pragma once

#include <stddef.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

/* Empties a uthash table, and passes each entry to `release`. */
#define HASH_RELEASE(table, release)                                                               \
    do {                                                                                           \
        typeof(table) entry_ = (table);                                                            \
        HASH_CLEAR(hh, table);                                                                     \
        for (typeof(table) next_; entry_; entry_ = next_) {                                        \
            next_ = entry_->hh.next;                                                               \
            release(entry_);                                                                       \
        }                                                                                          \
    } while (0)

#define AUTO_FREE __attribute__((cleanup(free_indirect)))
#define AUTO_CLOSE __attribute__((cleanup(close_indirect)))

/* For what a library makes, and fails to only when memory is gone. */
__attribute__((returns_nonnull)) void *must_exist(void *memory);
__attribute__((returns_nonnull)) void *must_calloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *must_resize(void *array, size_t count, size_t size);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *must_format(const char *format, ...);

void free_indirect(void *pointer_to_pointer);
void close_indirect(const int *fd);
