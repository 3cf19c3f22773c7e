/* What one line of words does to the draft. */
#pragma once

#include "config/draft.h"
#include "config/files.h"

struct open_block {
    struct block *block; /* NULL: none is open in this scope */
    unsigned depth;      /* of the file that opened it */
    unsigned indent;
    bool indents_its_keys;
};

/* The blocks that are open at a line. */
struct nesting {
    struct open_block open[SCOPE_COUNT];
    unsigned depth;                         /* of Includes */
    unsigned indents[CONFIG_DEPTH_MAX + 1]; /* of the current line in each file being read */
};

/* Closes the blocks of this scope and within it first. */
void nesting_open(struct nesting *nesting, enum scope scope, struct block *block);

/* Handles every key but Include. `words` are those after the key. */
void statement_apply(struct draft *draft, struct nesting *nesting, const struct setting *setting,
                     char *const *words, size_t count);

/* Returns NULL if the key takes this many words, or a message that the caller frees. */
char *statement_check_count(const struct setting *setting, char *const *words, size_t count);
