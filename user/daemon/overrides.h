/*
 * Live overrides: what operators have set, added, removed and drained. They are kept in NAME.live
 * for the next daemon, as lines of JSON. The first is a snapshot:
 *
 *   {"format": 1, "drained": {TARGET: true}, "changes": [RECORD]}
 *
 * Each later change appends a record, so its cost does not depend on how many came before:
 *
 *   {"command": "set", "target": T, "key": K, "value": V, "was": THE FILE'S VALUE}
 *   {"command": "add", "target": T, "sorter": BOOL, "definition": TEXT}
 *   {"command": "remove" | "drain" | "enable", "target": T}
 *
 * A new snapshot replaces the file when the records have doubled its size. Room is reserved before
 * a change is made, so that one which could not be stored is refused.
 */
#pragma once

#include "base/instance.h"
#include "base/name_set.h"
#include "config/config.h"

enum override_command {
    OVERRIDE_SET,
    OVERRIDE_ADD,
    OVERRIDE_REMOVE,
    OVERRIDE_DRAIN,
    OVERRIDE_ENABLE,
    OVERRIDE_COMMANDS,
};

struct override {
    enum override_command command;
    const char *target;
    const char *key;   /* of a set, as config_key_name() spells it */
    const char *value; /* of a set; or the definition of an added backend */
    const char *was;   /* of a set: the value that it replaced */
    bool sorter;
};

struct overrides {
    char *path;
    struct override_entry *changes; /* a hash table, in the order in which they were made */
    struct name_set drained;        /* after changing it directly, call overrides_save() */
    int fd;                         /* open while room is reserved for a record */
    size_t size;                    /* of the file; 0 if it is absent or out of date */
    size_t snapshot_size;
};

void overrides_init(struct overrides *overrides, const struct instance *instance);
void overrides_free(struct overrides *overrides);

/* Reads the file and applies it to `config`. Drops each change that `config` has overtaken. */
void overrides_restore(struct overrides *overrides, struct config *config);
/* Forgets all but the drains, for a reload. Writes a line for each change that `config` undoes. */
void overrides_forget(struct overrides *overrides, const struct config *config, FILE *messages);

/*
 * These two reserve room: for a record with an old value of `extra` bytes, and for a snapshot. Each
 * returns NULL, or a message that the caller frees.
 */
char *overrides_reserve_record(struct overrides *overrides, size_t extra);
char *overrides_reserve_snapshot(const struct overrides *overrides);
/* Gives the room back, when the change was not made after all. */
void overrides_release(struct overrides *overrides);

/* Stores a change that has been made, in the room that was reserved for it. */
void overrides_record(struct overrides *overrides, struct override change);
/* Writes a snapshot, or removes the file if there is nothing to keep. Logs a failure. */
void overrides_save(struct overrides *overrides);
/* Folds the records into the snapshot if there is room. Older versions read only such a file. */
void overrides_compact(struct overrides *overrides);
