/*
 * What operators have changed live, kept in NAME.live for the next daemon:
 *
 *   {"format": 1, "drained": {TARGET: true}, "changes": [
 *       {"command": "set", "target": T, "key": K, "value": V, "was": THE FILE'S VALUE},
 *       {"command": "add", "target": T, "sorter": BOOL, "definition": TEXT},
 *       {"command": "remove", "target": T}]}
 *
 * Every change is written out at once, into room that was reserved before it was made.
 */
#pragma once

#include "base/instance.h"
#include "config/config.h"

struct journal {
    const struct instance *instance;
    json_t *changes;
    json_t *drained;
};

void journal_init(struct journal *journal, const struct instance *instance);
void journal_free(struct journal *journal);
void journal_save(const struct journal *journal);
/* Makes room for one more change and `extra` bytes. Returns NULL, or a message to free. */
char *journal_reserve(const struct journal *journal, size_t extra);
/* For when the change was not made after all. */
void journal_release(const struct journal *journal);

/* Reads the file, and makes again each change whose ground in `config` is still the same. */
void journal_replay(struct journal *journal, struct config *config);

void journal_add_set(struct journal *journal, const char *target, const char *key,
                     const char *value, const char *was);
void journal_add_backend(struct journal *journal, const char *target, bool sorter,
                         const char *definition);
void journal_remove_backend(struct journal *journal, const char *target);
/* Takes the object over. This one does not save. */
void journal_set_drained(struct journal *journal, json_t *drained);

/* Forgets the changes, with a line for each that `config` undoes. */
void journal_yield_to(struct journal *journal, const struct config *config, FILE *messages);
