#include "config/seen.h"

#include <uthash.h>

#include "base/memory.h"

#define PACKED_MAX (1 + sizeof(void *) + CONFIG_NAME_MAX)

struct seen_entry {
    struct occurrence occurrence;
    UT_hash_handle hh;
    unsigned char packed[];
};

static size_t pack(const struct seen_key *key, unsigned char packed[PACKED_MAX])
{
    packed[0] = (unsigned char)key->kind;
    memcpy(packed + 1, &key->within, sizeof(void *));
    memcpy(packed + 1 + sizeof(void *), key->bytes, key->size);
    return 1 + sizeof(void *) + key->size;
}

const struct occurrence *seen_find(const struct seen *seen, struct seen_key key)
{
    unsigned char packed[PACKED_MAX] = {};
    size_t size = pack(&key, packed);
    struct seen_entry *entry;

    HASH_FIND(hh, seen->entries, packed, size, entry);
    return entry ? &entry->occurrence : NULL;
}

const struct occurrence *seen_add(struct seen *seen, struct seen_key key,
                                  struct occurrence occurrence)
{
    const struct occurrence *earlier = seen_find(seen, key);

    if (earlier)
        return earlier;
    unsigned char packed[PACKED_MAX] = {};
    size_t size = pack(&key, packed);
    struct seen_entry *entry = must_calloc(1, sizeof(*entry) + size);

    entry->occurrence = occurrence;
    memcpy(entry->packed, packed, size);
    HASH_ADD_KEYPTR(hh, seen->entries, entry->packed, size, entry);
    return NULL;
}

void seen_free(struct seen *seen)
{
    struct seen_entry *entry = seen->entries;

    HASH_CLEAR(hh, seen->entries);
    while (entry) {
        struct seen_entry *next = entry->hh.next;

        free(entry);
        entry = next;
    }
}
