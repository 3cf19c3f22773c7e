#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "layout.h"

enum form {
    PLAIN,
    CLIENT,
    DESTINATION,
    SPAN,
    AMOUNT,
};

static const struct column {
    const char *heading;
    const char *field;
    enum form form;
} columns[] = {
    {"ID", "id", PLAIN},
    {"CLIENT", "client", CLIENT},
    {"TARGET", NULL, DESTINATION},
    {"STATE", "state", PLAIN},
    {"LANE", "lane", PLAIN},
    {"AGE", "age_ms", SPAN},
    {"IDLE", "idle_ms", SPAN},
    {"IN", "bytes_from_client", AMOUNT},
    {"OUT", "bytes_to_client", AMOUNT},
};

/* With no connection, the heading. */
static struct field_text cell(const struct column *column, const json_t *connection)
{
    if (!connection)
        return text_format("%s", column->heading);
    switch (column->form) {
    case CLIENT:
        return client_text(connection);
    case DESTINATION:
        return destination_text(connection);
    case SPAN:
        return span_text(field_number(connection, column->field));
    case AMOUNT:
        return amount_text((double)field_number(connection, column->field));
    default:
        return field_text(connection, column->field);
    }
}

static void measure_row(int *widths, const json_t *connection)
{
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++) {
        int width = (int)strlen(cell(&columns[i], connection).text);

        widths[i] = MAX(widths[i], width);
    }
}

static void print_row(const int *widths, const json_t *connection)
{
    for (size_t i = 0; i < ARRAY_SIZE(columns); i++) {
        bool is_figure = columns[i].form == SPAN || columns[i].form == AMOUNT;

        printf("%s%*s", i ? "  " : "", is_figure ? widths[i] : -widths[i],
               cell(&columns[i], connection).text);
    }
    putchar('\n');
}

static int oldest_first(const void *a, const void *b)
{
    json_int_t age_a = field_number(*(const json_t *const *)a, "age_ms");
    json_int_t age_b = field_number(*(const json_t *const *)b, "age_ms");

    return (age_a < age_b) - (age_a > age_b);
}

static void print_table(const json_t *connections)
{
    size_t count = json_array_size(connections);
    AUTO_FREE const void **rows = must_calloc(count + 1, sizeof(*rows));
    int widths[ARRAY_SIZE(columns)] = {};

    for (size_t i = 0; i < count; i++)
        rows[i + 1] = json_array_get(connections, i);
    qsort(rows + 1, count, sizeof(*rows), oldest_first);
    for (size_t i = 0; i <= count; i++)
        measure_row(widths, rows[i]);
    for (size_t i = 0; i <= count; i++)
        print_row(widths, rows[i]);
}

int run_connections(const struct call *call)
{
    json_t *reply =
        ask_daemon(&call->instance, request_make("connections", "target", call->operands[0],
                                                 "client", call->values[OPTION_CLIENT], NULL));

    json_object_del(reply, "cursor");
    if (reply && call->given[OPTION_JSON])
        print_json(reply, JSON_INDENT(2));
    else if (reply)
        print_table(json_object_get(reply, "connections"));
    return exit_status_of(reply);
}
