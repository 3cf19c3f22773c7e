/* Showing a user's text in a message, and guessing what a misspelt word meant. */
#pragma once

#include <stdio.h>

#define QUOTED_BYTES_MAX 72

/* Returned by value, so that a call can stand in a printf argument: quote(word).text. */
struct quoted {
    char text[QUOTED_BYTES_MAX * sizeof("\\xff")];
};

/* The word in quotes, cut short if it is long, with all but printable ASCII written as \xNN. */
struct quoted quote(const char *word);

/* Copies that the caller frees, with \xNN for control characters, or for all but plain ASCII. */
char *text_printable(const char *text);
char *text_ascii(const char *text);

struct words {
    size_t count;
    const char *at[]; /* NULL after the last */
};

/* Spaces separate them. One free() releases the result. */
struct words *split_words(const char *text);
/* The caller frees the result. */
char *join_words(const char *const *words, size_t count);
/* "s", or nothing for a count of 1. */
const char *plural(size_t count);

/* What a path may hold beside letters and digits. None of it needs escaping anywhere. */
#define PATH_MARKS "-._~:/?@!$&()*+,=%[]"

/* Returns NULL for 1 to `most` letters, digits and `marks`, or a message that the caller frees. */
char *check_characters(const char *word, const char *marks, size_t most);

/* Frees `fault`, and returns it with `subject` and `separator` before it. NULL stays NULL. */
char *fault_about(const char *subject, const char *separator, char *fault);

/* A stream whose contents are in `*text` after fclose(). The caller frees that. */
FILE *must_open_text(char **text);

/* Start from {.word = WORD} and offer each candidate; `best` stays NULL while none is near. */
struct spelling {
    const char *word;
    const char *best;
    size_t distance;
};

void spelling_offer(struct spelling *spelling, const char *candidate);
/* "COMPLAINT 'WORD'", and the best candidate if there is one. The caller frees it. */
char *spelling_complain(const struct spelling *spelling, const char *complaint);
