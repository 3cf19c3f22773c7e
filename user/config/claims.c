#include "config/claims.h"

#include <uthash.h>

#include "base/memory.h"

#define PACKED_MAX (1 + sizeof(void *) + CONFIG_NAME_MAX)

struct claim_entry {
    struct claim claim;
    UT_hash_handle hh;
    unsigned char packed[];
};

static size_t pack(const struct claim_key *key, unsigned char packed[PACKED_MAX])
{
    packed[0] = (unsigned char)key->kind;
    memcpy(packed + 1, &key->within, sizeof(void *));
    memcpy(packed + 1 + sizeof(void *), key->bytes, key->size);
    return 1 + sizeof(void *) + key->size;
}

const struct claim *claims_find(const struct claims *claims, struct claim_key key)
{
    unsigned char packed[PACKED_MAX] = {};
    size_t size = pack(&key, packed);
    struct claim_entry *entry;

    HASH_FIND(hh, claims->entries, packed, size, entry);
    return entry ? &entry->claim : NULL;
}

const struct claim *claims_add(struct claims *claims, struct claim_key key, struct claim claim)
{
    const struct claim *earlier = claims_find(claims, key);

    if (earlier)
        return earlier;
    unsigned char packed[PACKED_MAX] = {};
    size_t size = pack(&key, packed);
    struct claim_entry *entry = must_calloc(1, sizeof(*entry) + size);

    entry->claim = claim;
    memcpy(entry->packed, packed, size);
    HASH_ADD_KEYPTR(hh, claims->entries, entry->packed, size, entry);
    return NULL;
}

void claims_free(struct claims *claims)
{
    struct claim_entry *entry = claims->entries;

    HASH_CLEAR(hh, claims->entries);
    while (entry) {
        struct claim_entry *next = entry->hh.next;

        free(entry);
        entry = next;
    }
}
