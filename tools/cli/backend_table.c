/* The directors and sorters of one service in a status reply. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "cli.h"
#include "layout.h"

#define GAP 2
#define NOTE_INDENT 4

enum {
    NAME,
    ADDRESS,
    FIRST_FIGURE
};

static const struct column {
    const char *field;
    const char *heading;
    bool right_aligned;
} columns[] = {
    [NAME] = {"name", "DIRECTOR", false},
    [ADDRESS] = {"address", "ADDRESS", false},
    {"running", "RUNNING", true},
    {"multimax", "MULTIMAX", true},
    {"served", "SERVED", true},
    {"health", "HEALTH", false},
    {"lane", "LANE", false},
};

#define COLUMN_COUNT ARRAY_SIZE(columns)

struct table {
    int widths[COLUMN_COUNT];
    bool stacked; /* too wide: names and addresses get lines of their own */
};

static void widen(struct table *table, size_t column, const char *text)
{
    table->widths[column] = MAX(table->widths[column], (int)strlen(text));
}

static struct table measure(const json_t *directors, const json_t *sorters)
{
    struct table table = {};
    int total = 0;

    for (size_t column = 0; column < COLUMN_COUNT; column++) {
        const char *field = columns[column].field;

        widen(&table, column, columns[column].heading);
        for (size_t i = 0; i < json_array_size(directors); i++)
            widen(&table, column, field_text(json_array_get(directors, i), field).text);
        for (size_t i = 0; i < json_array_size(sorters); i++)
            widen(&table, column, field_text(json_array_get(sorters, i), field).text);
        total += GAP + table.widths[column];
    }
    table.stacked = total > SCREEN_WIDTH;
    if (table.stacked)
        table.widths[NAME] = (int)strlen(columns[NAME].heading);
    return table;
}

static void print_cell(const struct table *table, size_t column, const char *text)
{
    int width = column == COLUMN_COUNT - 1 ? 0 : table->widths[column];

    if (column != ADDRESS || !table->stacked)
        printf("%*s%*s", GAP, "", columns[column].right_aligned ? width : -width, text);
    if (column == COLUMN_COUNT - 1)
        putchar('\n');
}

static void print_identity(const json_t *backend)
{
    struct paragraph identity = {"", GAP, GAP, 0};

    paragraph_add(&identity, "%s %s", field_text(backend, "name").text,
                  field_text(backend, "address").text);
    paragraph_end(&identity);
}

static void add_policy(struct paragraph *notes, const json_t *backend)
{
    const json_t *limit = json_object_get(backend, "limit");

    if (field_is_true(backend, "backup") || field_is_true(backend, "spill"))
        paragraph_add(notes, "%s", role_of(backend));
    if (field_number(backend, "weight") > 1)
        add_figure(notes, "weight", backend, "weight");
    add_if_given(notes, "host", backend, "host");
    add_unless_zero(notes, "auto from", backend, "multimax_min");
    add_if_given(notes, "share", backend, "share");
    add_unless_zero(notes, "stranded", backend, "stranded");
    if (limit && !json_equal(limit, json_object_get(backend, "multimax")))
        add_figure(notes, "limit now", backend, "limit");
}

static void add_health(struct paragraph *notes, const json_t *backend)
{
    const json_t *agent = json_object_get(backend, "agent");

    if (json_string_length(json_object_get(backend, "health_detail")))
        add_figure(notes,
                   field_equals(backend, "health", "up") ? "last failure:" : "because:", backend,
                   "health_detail");
    add_unless_zero(notes, "failed checks:", backend, "checks_failed");
    if (agent)
        paragraph_add(notes, "agent: %s %s%%%s", field_text(agent, "mode").text,
                      field_text(agent, "percent").text,
                      field_is_true(agent, "down") ? " down" : "");
    add_unless_zero(notes, "maxconn", agent, "maxconn");
}

static void print_notes(const json_t *backend)
{
    struct paragraph notes = {"", NOTE_INDENT, NOTE_INDENT, 0};

    if (admin_state_note(backend))
        paragraph_add(&notes, "%s", admin_state_note(backend));
    paragraph_end(&notes);
    add_policy(&notes, backend);
    paragraph_end(&notes);
    add_health(&notes, backend);
    paragraph_end(&notes);
    if (json_object_get(backend, "lane_reason"))
        paragraph_add(&notes, "by relay (%s): %s", field_text(backend, "lane_reason").text,
                      field_text(backend, "lane_detail").text);
    paragraph_end(&notes);
    add_unless_zero(&notes, "failed connects:", backend, "failures");
    paragraph_end(&notes);
}

static void print_group(const struct table *table, const char *heading, const json_t *backends)
{
    for (size_t column = 0; json_array_size(backends) && column < COLUMN_COUNT; column++)
        print_cell(table, column, column == NAME ? heading : columns[column].heading);
    for (size_t i = 0; i < json_array_size(backends); i++) {
        const json_t *backend = json_array_get(backends, i);

        if (table->stacked) {
            print_identity(backend);
            print_cell(table, NAME, "");
        }
        for (size_t column = table->stacked ? FIRST_FIGURE : NAME; column < COLUMN_COUNT; column++)
            print_cell(table, column, field_text(backend, columns[column].field).text);
        print_notes(backend);
    }
}

void print_backend_table(const json_t *service)
{
    const json_t *directors = json_object_get(service, "directors");
    const json_t *sorters = json_object_get(service, "sorters");
    struct table table = measure(directors, sorters);

    print_group(&table, columns[NAME].heading, directors);
    print_group(&table, "SORTER", sorters);
}
