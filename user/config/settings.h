/* The one table of keys. It drives the file, the command line, `set`, `status` and the help. */
#pragma once

#include "config/values.h"

/* From the outermost block to the innermost. */
enum scope {
    SCOPE_CONDUCTOR,
    SCOPE_SERVICE,
    SCOPE_BACKEND,
    SCOPE_COUNT,
};

enum setting_kind {
    SETTING_VALUE, /* stored at `offset` by `type` */
    SETTING_LISTEN,
    SETTING_SORT_LISTEN,
    SETTING_GUARD,
    SETTING_ALLOW,
    SETTING_DENY,
    SETTING_SOURCE,
    SETTING_SERVICE,
    SETTING_DIRECTOR,
    SETTING_SORTER,
    SETTING_INCLUDE,
};

/* The services that take a key. */
enum applies_to {
    FOR_LISTENERS,
    FOR_GUARDS,
    FOR_ALL_SERVICES,
};

struct setting {
    const char *key;
    const char *variant; /* where a key has a row for each first word of its value: that word */
    const char *name;    /* in status and, with dashes, as a flag; NULL for neither */
    const char *help;
    enum scope scope; /* of the block that takes the key */
    enum setting_kind kind;
    const char *placeholder; /* or NULL for the type's */

    const struct value_type *type;
    size_t offset;
    size_t size;
    const char *initial;
    const char *unset; /* the word for a field of all zeros, if the type has none */
    struct bounds bounds;
    bool live;          /* `set` may change it */
    bool needs_restart; /* a reload does not apply it */
    enum applies_to applies_to;
    bool directors_only;
    bool unlisted; /* `status` leaves it out, or shows it in a form of its own */
    bool verbatim; /* its value may hold any character */
};

extern const struct setting settings[];
extern const size_t setting_count;

/* The row of the innermost scope, from `innermost` outwards, that takes the key; or NULL. */
const struct setting *setting_find(const char *key, enum scope innermost);
/* Among the rows of the same key, the one that takes the value; or else `setting` itself. */
const struct setting *setting_variant(const struct setting *setting, const char *value);
/* Whether the key means anything in a guard service, or else in one that listens. */
bool setting_suits(const struct setting *setting, bool guard);
/* Whether its values are addresses, each perhaps after a protocol. */
bool setting_is_address(const struct setting *setting);
const struct setting *setting_nearest(const char *word);
/* The message for a word that is no key. The caller frees it. */
char *setting_unknown(const char *word);
const char *setting_placeholder(const struct setting *setting);

/* `fields` is the config, service_config or backend_config that the scope calls for. */
void settings_initialize(enum scope scope, void *fields);
/* The value as `status` shows it. */
json_t *setting_describe(const struct setting *setting, const void *fields);
/* The value as text, which the caller frees. */
char *setting_text(const struct setting *setting, const void *fields);
/* Returns NULL, or a message that the caller frees; nothing has then changed. */
char *setting_store(const struct setting *setting, void *fields, const char *word);
/* The same for a key that a block has already been given, which must be a list. */
char *setting_extend(const struct setting *setting, void *fields, const char *value);
/* The most words in a value that starts with `first`. */
size_t setting_words(const struct setting *setting, const char *first);
