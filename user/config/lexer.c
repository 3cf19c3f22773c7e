#include "config/lexer.h"

#include <string.h>

#include "base/memory.h"
#include "config/array.h"
#include "config/text.h"

#define TAB_WIDTH 8
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

const char *lexer_check_text(const char *text, size_t size, unsigned *line)
{
    *line = 1;
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        return "the file is in UTF-16 or UTF-32; save it as UTF-8";
    if (strlen(text) == size)
        return NULL;
    for (const char *c = text; *c; c++)
        *line += *c == '\n' || (*c == '\r' && c[1] != '\n');
    return "a NUL byte: the file is binary, damaged or in UTF-16; save it as UTF-8 text";
}

/* Text pasted from a web page has no-break spaces, and joined files have byte order marks. */
static size_t blank_length(const char *text)
{
    if (*text == ' ' || *text == '\t' || *text == '\f' || *text == '\v')
        return 1;
    if (starts_with(text, NO_BREAK_SPACE))
        return strlen(NO_BREAK_SPACE);
    return starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
}

static unsigned measure_indent(const char *line)
{
    unsigned indent = 0;

    for (; blank_length(line); line += blank_length(line)) {
        if (*line == '\t')
            indent += TAB_WIDTH - indent % TAB_WIDTH;
        else if (!starts_with(line, BYTE_ORDER_MARK))
            indent++;
    }
    return indent;
}

/* Blanks become NULs, and NULs count as blanks, so that a line can be split again. */
static void split(struct lexer *lexer, char *line)
{
    lexer->word_count = 0;
    for (char *c = line; c < lexer->end; c++) {
        memset(c, 0, blank_length(c));
        if (*c && (c == line || !c[-1]))
            APPEND(lexer->words, lexer->word_count) = c;
    }
}

bool lexer_next(struct lexer *lexer)
{
    while (*lexer->next) {
        char *line = lexer->next;
        char *line_end = line + strcspn(line, "\r\n");

        lexer->next = line_end + (starts_with(line_end, "\r\n") ? 2 : *line_end != '\0');
        lexer->line++;
        *line_end = '\0';
        lexer->end = strchrnul(line, '#');
        *lexer->end = '\0';
        lexer->indent = measure_indent(line);
        split(lexer, line);
        if (lexer->word_count)
            return true;
    }
    return false;
}

static const char *punctuation_advice(char c)
{
    switch (c) {
    case '=':
        return "write 'Key value', without '='";
    case ';':
        return "a line does not end in ';', and a comment starts with '#'";
    case ',':
        return "',' is not used: spaces separate values, and numbers have no separators";
    case '{':
    case '}':
        return "braces are not used: Service, Director and Sorter open a block";
    case '"':
    case '\'':
        return "values take no quotes";
    case '\\':
        return "'\\' does not continue a line; repeat the key";
    default:
        return (unsigned char)c < ' ' || (unsigned char)c > '~'
                   ? "a character that is not printable ASCII"
                   : NULL;
    }
}

/* A path may have a query, as in /health?a=1,2. */
static bool is_part_of_path(const char *word, char c)
{
    return (word[0] == '/' || starts_with(word, "unix:/")) && strchr(PATH_MARKS, c);
}

char *lexer_drop_punctuation(struct lexer *lexer)
{
    char *line = lexer->words[0];
    char *key_end = line + strlen(line) - 1;
    char *message = NULL;

    if (line[0] == ';' || starts_with(line, "//")) {
        lexer->word_count = 0;
        return must_format("a comment starts with '#'");
    }
    for (size_t i = 0; i < lexer->word_count; i++) {
        for (char *c = lexer->words[i]; *c; c++) {
            if (i > 0 && is_part_of_path(lexer->words[i], *c))
                continue;
            const char *advice = c == key_end && *c == ':' ? "write 'Key value', without ':'"
                                                           : punctuation_advice(*c);

            if (advice && !message)
                message = must_format("in %s: %s", quote(lexer->words[i]).text, advice);
            if (advice)
                *c = ' ';
        }
    }
    if (message)
        split(lexer, line);
    return message;
}
