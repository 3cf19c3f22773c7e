#include "config/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"

#define SPELLING_MAX 64
#define ABBREVIATION_MIN 4

/* U+0080 to U+009F, which terminals obey like escape sequences. */
static bool starts_c1_control(const unsigned char *bytes)
{
    return bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] <= 0x9f;
}

static char *escape(const char *text, size_t length, bool keep_utf8)
{
    const unsigned char *bytes = (const unsigned char *)text;
    char *escaped = must_calloc(length + 1, sizeof("\\xff"));
    char *end = escaped;

    for (size_t i = 0; i < length; i++) {
        bool control = bytes[i] < ' ' || bytes[i] == 0x7f || starts_c1_control(bytes + i) ||
                       (i > 0 && starts_c1_control(bytes + i - 1));

        if (control || (bytes[i] > 0x7f && !keep_utf8))
            end += snprintf(end, sizeof("\\xff"), "\\x%02x", bytes[i]);
        else
            *end++ = text[i];
    }
    return escaped;
}

struct quoted quote(const char *word)
{
    size_t length = strnlen(word, QUOTED_BYTES_MAX);
    AUTO_FREE char *escaped = escape(word, length, false);
    struct quoted out;

    snprintf(out.text, sizeof(out.text), "'%s%s'", escaped, word[length] ? "..." : "");
    return out;
}

char *text_printable(const char *text)
{
    return escape(text, strlen(text), true);
}

char *text_ascii(const char *text)
{
    return escape(text, strlen(text), false);
}

char *fault_about(const char *subject, const char *separator, char *fault)
{
    AUTO_FREE char *owned = fault;

    return owned ? must_format("%s%s%s", subject, separator, owned) : NULL;
}

FILE *must_open_text(char **text)
{
    static thread_local size_t unused_size;

    return must_exist(open_memstream(text, &unused_size));
}

struct words *split_words(const char *text)
{
    size_t size = strlen(text) + 1;
    size_t room = size / 2 + 1;
    struct words *words = must_calloc(1, sizeof(*words) + room * sizeof(words->at[0]) + size);
    char *rest = memcpy(&words->at[room], text, size);

    for (const char *word; (word = strsep(&rest, " "));)
        if (word[0])
            words->at[words->count++] = word;
    return words;
}

const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

char *join_words(const char *const *words, size_t count)
{
    char *text;
    FILE *out = must_open_text(&text);

    for (size_t i = 0; i < count; i++)
        fprintf(out, "%s%s", i ? " " : "", words[i]);
    fclose(out);
    return text;
}

char *check_characters(const char *word, const char *marks, size_t most)
{
    if (!word[0])
        return must_format("the value is empty");
    if (strlen(word) > most)
        return must_format("%s is longer than %zu characters", quote(word).text, most);
    for (const char *c = word; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(marks, *c))
            return must_format("%s may hold only letters, digits and %s", quote(word).text, marks);
    return NULL;
}

/* Drops case and separators, so that max_queue and --max-queue both read as MaxQueue. */
static size_t fold(const char *word, char folded[SPELLING_MAX])
{
    size_t length = 0;

    for (; *word && length < SPELLING_MAX; word++)
        if (*word != '-' && *word != '_')
            folded[length++] = (char)tolower((unsigned char)*word);
    return length;
}

static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t row[SPELLING_MAX + 1];

    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < b_length; j++) {
            size_t replaced = diagonal + (a[i] != b[j]);

            diagonal = row[j + 1];
            row[j + 1] = MIN(row[j], diagonal) + 1;
            row[j + 1] = MIN(row[j + 1], replaced);
        }
    }
    return row[b_length];
}

void spelling_offer(struct spelling *spelling, const char *candidate)
{
    char typed[SPELLING_MAX];
    char known[SPELLING_MAX];
    size_t typed_length = fold(spelling->word, typed);
    size_t known_length = fold(candidate, known);
    size_t distance = edit_distance(typed, typed_length, known, known_length);

    if (typed_length >= ABBREVIATION_MIN && typed_length < known_length &&
        memcmp(typed, known, typed_length) == 0)
        distance = 1;
    if (distance * 5 > MAX(typed_length, known_length) * 2 ||
        (spelling->best && distance >= spelling->distance))
        return;
    spelling->best = candidate;
    spelling->distance = distance;
}

char *spelling_complain(const struct spelling *spelling, const char *complaint)
{
    if (!spelling->best)
        return must_format("%s %s", complaint, quote(spelling->word).text);
    return must_format("%s %s; did you mean %s?", complaint, quote(spelling->word).text,
                       spelling->best);
}
