#include "control/json_text.h"

#include <string.h>
#include <sys/param.h>

#include "config/json.h"

#define INDENT 2
#define DEPTH_MAX 32

/* Returns where the new bytes go. */
static char *extend(struct json_writer *writer, size_t count)
{
    if (writer->size + count >= writer->capacity) {
        writer->capacity = 2 * (writer->size + count + 1);
        writer->text = must_resize(writer->text, writer->capacity, 1);
    }
    writer->size += count;
    writer->text[writer->size] = '\0';
    return writer->text + writer->size - count;
}

static void add(struct json_writer *writer, const char *bytes, size_t count)
{
    memcpy(extend(writer, count), bytes, count);
}

static void add_quoted(struct json_writer *writer, const char *text, size_t length)
{
    char *room = extend(writer, length + 2);

    room[0] = room[length + 1] = '"';
    memcpy(room + 1, text, length);
}

static bool opens(char c)
{
    return c == '{' || c == '[';
}

static bool closes(char c)
{
    return c == '}' || c == ']';
}

static bool is_printable(char c)
{
    return c >= ' ' && c <= '~';
}

static void begin(struct json_writer *writer, const char *key)
{
    if (writer->size && !opens(writer->text[writer->size - 1]))
        *extend(writer, 1) = ',';
    if (key) {
        add_quoted(writer, key, strlen(key));
        *extend(writer, 1) = ':';
    }
}

void write_open(struct json_writer *writer, const char *key, char bracket)
{
    begin(writer, key);
    *extend(writer, 1) = bracket;
}

void write_close(struct json_writer *writer, char bracket)
{
    *extend(writer, 1) = bracket;
}

void write_number(struct json_writer *writer, const char *key, uint64_t number)
{
    char digits[sizeof("18446744073709551615")];
    size_t first = sizeof(digits);

    do
        digits[--first] = (char)('0' + number % 10);
    while (number /= 10);
    begin(writer, key);
    add(writer, digits + first, sizeof(digits) - first);
}

void write_limit(struct json_writer *writer, const char *key, uint64_t limit)
{
    if (limit >= UNLIMITED)
        write_text(writer, key, "unlimited");
    else
        write_number(writer, key, limit);
}

void write_flag(struct json_writer *writer, const char *key, bool flag)
{
    const char *word = flag ? "true" : "false";

    begin(writer, key);
    add(writer, word, strlen(word));
}

void write_text(struct json_writer *writer, const char *key, const char *text)
{
    size_t plain = 0;

    while (is_printable(text[plain]) && text[plain] != '"' && text[plain] != '\\')
        plain++;
    if (text[plain]) {
        /* JSON lets DEL stand as it is. */
        AUTO_FREE char *shown = strchr(text, 0x7f) ? text_printable(text) : NULL;

        write_json(writer, key, json_text(shown ?: text));
        return;
    }
    begin(writer, key);
    add_quoted(writer, text, plain);
}

void write_json(struct json_writer *writer, const char *key, json_t *value)
{
    AUTO_FREE char *text =
        must_exist(json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY));

    json_decref(value);
    begin(writer, key);
    add(writer, text, strlen(text));
}

void write_members(struct json_writer *writer, const struct json_writer *members)
{
    if (!members->size)
        return;
    begin(writer, NULL);
    add(writer, members->text, members->size);
}

static void break_line(struct json_writer *out, int depth)
{
    size_t blanks = INDENT * (size_t)MIN(MAX(depth, 0), DEPTH_MAX);
    char *room = extend(out, blanks + 1);

    room[0] = '\n';
    memset(room + 1, ' ', blanks);
}

/* The length of a JSON string with its quotes. It stops early at an unprintable byte. */
static size_t string_length(const char *string)
{
    size_t length = 1;

    while (is_printable(string[length]) && string[length] != '"')
        length += string[length] == '\\' && is_printable(string[length + 1]) ? 2 : 1;
    return length + (string[length] == '"');
}

char *json_text_indent(const char *compact)
{
    struct json_writer out = {};
    int depth = 0;

    extend(&out, 0);
    for (size_t length; is_printable(*compact); compact += length) {
        bool empty = opens(compact[0]) && closes(compact[1]);

        length = *compact == '"' ? string_length(compact) : 1 + (size_t)empty;
        if (closes(*compact))
            break_line(&out, --depth);
        add(&out, compact, length);
        if (*compact == ':')
            *extend(&out, 1) = ' ';
        else if (*compact == ',' || (opens(*compact) && !empty))
            break_line(&out, depth += opens(*compact));
    }
    return out.text;
}
