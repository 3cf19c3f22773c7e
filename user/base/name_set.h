/* A set of strings. Zeroed, it is empty. */
#pragma once

#include <uthash.h>

struct name {
    UT_hash_handle hh; /* `hh.next` leads through the set in the order of adding */
    char text[];
};

struct name_set {
    struct name *first;
};

bool name_set_has(const struct name_set *set, const char *text);
/* Adds or removes the name. Either may be so already. */
void name_set_put(struct name_set *set, const char *text, bool is_member);
void name_set_clear(struct name_set *set);
