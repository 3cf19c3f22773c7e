#include "base/name_set.h"

#include "base/memory.h"

static struct name *find(const struct name_set *set, const char *text)
{
    struct name *name;

    HASH_FIND_STR(set->first, text, name);
    return name;
}

bool name_set_has(const struct name_set *set, const char *text)
{
    return find(set, text);
}

void name_set_put(struct name_set *set, const char *text, bool is_member)
{
    struct name *name = find(set, text);
    size_t length = strlen(text);

    if (name && !is_member) {
        HASH_DEL(set->first, name);
        free(name);
    } else if (!name && is_member) {
        name = must_calloc(1, sizeof(*name) + length + 1);
        memcpy(name->text, text, length + 1);
        HASH_ADD_KEYPTR(hh, set->first, name->text, length, name);
    }
}

void name_set_clear(struct name_set *set)
{
    HASH_RELEASE(set->first, free);
}
