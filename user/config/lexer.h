/* Cuts a file's text into lines of words, in place. */
#pragma once

#include <stddef.h>

/* Start from {.next = TEXT}, and free `words` at the end. */
struct lexer {
    char *next;
    unsigned line;
    unsigned indent;
    char **words;
    size_t word_count;
    char *end; /* of the current line */
};

/* Returns NULL, or why the bytes are not text; `line` is then where. */
const char *lexer_check_text(const char *text, size_t size, unsigned *line);

/* Moves to the next line that has words. Returns false at the end. */
bool lexer_next(struct lexer *lexer);

/*
 * Takes the punctuation of other formats out of the line, which may leave no word.
 * Returns NULL if there was none, or a message that the caller frees.
 */
char *lexer_drop_punctuation(struct lexer *lexer);
