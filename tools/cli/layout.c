#include "layout.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "config/text.h"

#define LABEL_INDENT 2
#define ITEM_MARGIN 11

/* One column stays free for a comma. */
static bool fits(int column, size_t length)
{
    return (size_t)column + length < SCREEN_WIDTH;
}

static void make_way(struct paragraph *paragraph, size_t length)
{
    if (fits(paragraph->column + 1, length))
        paragraph->column += printf(" ");
    else
        paragraph->column = printf("\n%*s", paragraph->margin, "") - 1;
}

__attribute__((format(printf, 2, 0))) static void add_item(struct paragraph *paragraph,
                                                           const char *format, va_list arguments)
{
    AUTO_FREE char *item = NULL;
    char *rest = must_exist(vasprintf(&item, format, arguments) < 0 ? NULL : item);

    if (paragraph->column == 0) {
        paragraph->column = printf("%*s%-*s", paragraph->indent, "",
                                   paragraph->margin - paragraph->indent, paragraph->label);
    } else {
        paragraph->column += printf(",");
        make_way(paragraph, strlen(rest));
    }
    while (rest) {
        paragraph->column += printf("%s", strsep(&rest, " "));
        if (rest)
            make_way(paragraph, strcspn(rest, " "));
    }
}

void paragraph_add(struct paragraph *paragraph, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_item(paragraph, format, arguments);
    va_end(arguments);
}

void paragraph_end(struct paragraph *paragraph)
{
    if (paragraph->column)
        putchar('\n');
    paragraph->column = 0;
}

struct paragraph labelled(const char *label)
{
    return (struct paragraph){label, LABEL_INDENT, ITEM_MARGIN, 0};
}

void add_figure(struct paragraph *line, const char *title, const json_t *object, const char *name)
{
    paragraph_add(line, "%s %s", title, field_text(object, name).text);
}

void add_if_given(struct paragraph *line, const char *title, const json_t *object, const char *name)
{
    if (has_field(object, name))
        add_figure(line, title, object, name);
}

void add_unless_zero(struct paragraph *line, const char *title, const json_t *object,
                     const char *name)
{
    if (field_number(object, name))
        add_figure(line, title, object, name);
}

void print_remark(const char *label, const char *format, ...)
{
    struct paragraph line = labelled(label);
    va_list arguments;

    va_start(arguments, format);
    add_item(&line, format, arguments);
    va_end(arguments);
    paragraph_end(&line);
}

struct field_text text_format(const char *format, ...)
{
    struct field_text out;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(out.text, sizeof(out.text), format, arguments);
    va_end(arguments);
    return out;
}

struct field_text value_text(const json_t *value)
{
    if (json_is_integer(value))
        return text_format("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    AUTO_FREE char *safe = text_ascii(json_is_string(value) ? json_string_value(value) : "-");
    struct field_text out = {""};

    memcpy(out.text, safe, strnlen(safe, sizeof(out.text) - 1));
    return out;
}

struct field_text field_text(const json_t *object, const char *name)
{
    return value_text(json_object_get(object, name));
}

json_int_t field_number(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

bool has_field(const json_t *object, const char *name)
{
    return json_object_get(object, name) != NULL;
}

bool field_is_true(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

bool field_equals(const json_t *object, const char *name, const char *text)
{
    const char *value = json_string_value(json_object_get(object, name));

    return value && strcmp(value, text) == 0;
}

struct field_text span_text(json_int_t milliseconds)
{
    long long tenths = milliseconds / 100;
    long long seconds = tenths / 10;
    long long minutes = seconds / 60;
    long long hours = minutes / 60;

    if (seconds == 0)
        return text_format("%lldms", (long long)milliseconds);
    if (minutes == 0)
        return text_format("%gs", (double)tenths / 10);
    if (hours == 0)
        return text_format("%lldm%02llds", minutes, seconds % 60);
    if (hours < 24)
        return text_format("%lldh%02lldm", hours, minutes % 60);
    return text_format("%lldd%02lldh", hours / 24, hours % 24);
}

struct field_text amount_text(double amount)
{
    static const char *const units[] = {"", "k", "M", "G", "T", "P"};
    size_t unit = 0;

    for (; amount >= 999.5 && unit + 1 < ARRAY_SIZE(units); unit++)
        amount /= 1000;
    return text_format("%.*g%s", amount < 1 ? 1 : amount < 10 ? 2 : 3, amount, units[unit]);
}

const char *admin_state_note(const json_t *object)
{
    if (field_equals(object, "state", "draining"))
        return "draining: takes no new connections";
    if (field_equals(object, "state", "removed"))
        return "removed: listed until its last connection ends";
    return NULL;
}

bool is_guard(const json_t *service)
{
    return has_field(service, "guard");
}

const char *role_of(const json_t *director)
{
    if (field_is_true(director, "backup"))
        return "backup";
    return field_is_true(director, "spill") ? "spill" : "director";
}

struct field_text client_text(const json_t *connection)
{
    return text_format("%s%s", field_text(connection, "client").text,
                       field_equals(connection, "protocol", "udp") ? "/udp" : "");
}

struct field_text destination_text(const json_t *connection)
{
    if (!json_object_get(connection, "backend"))
        return field_text(connection, "service");
    return text_format("%s/%s", field_text(connection, "service").text,
                       field_text(connection, "backend").text);
}

void print_remaining(const char *target, json_int_t count)
{
    if (count == 0)
        printf("%s: no connection remains\n", target);
    else
        printf("%s: %" JSON_INTEGER_FORMAT " connection%s\n", target, count,
               count == 1 ? " remains" : "s remain");
}

void print_json(const json_t *value, size_t flags)
{
    json_dumpf(value, stdout, flags | JSON_ENSURE_ASCII);
    putchar('\n');
}
