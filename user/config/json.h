/* Shorthands for filling a JSON object. Keys are ASCII. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include <penstock/limit.h>

#include "base/memory.h"
#include "config/text.h"

/* Text that is not UTF-8, such as a path or a line cut short, is escaped and not lost. */
static inline json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    AUTO_FREE char *escaped = string ? NULL : text_ascii(text);

    return string ? string : json_string(escaped);
}

static inline void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new_nocheck(object, key, value);
}

static inline void put_number(json_t *object, const char *key, uint64_t number)
{
    put(object, key, json_integer((json_int_t)number));
}

/* A NULL text is left out. */
static inline void put_text(json_t *object, const char *key, const char *text)
{
    if (text)
        put(object, key, json_text(text));
}

static inline void put_limit(json_t *object, const char *key, uint64_t limit)
{
    if (limit >= UNLIMITED)
        put_text(object, key, "unlimited");
    else
        put_number(object, key, limit);
}
