/* Listing connections, and resetting them. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "layout.h"

static const char *const headings[] = {"ID",  "CLIENT", "TARGET", "STATE", "LANE",
                                       "AGE", "IDLE",   "IN",     "OUT"};

#define DIGITS "0123456789"
#define COLUMN_COUNT ARRAY_SIZE(headings)
#define FIRST_FIGURE 5 /* from this column on, cells are aligned to the right */

struct row {
    struct field_text cells[COLUMN_COUNT];
};

/* With no connection, the headings. */
static struct row row_of(const json_t *connection)
{
    struct row row = {{
        field_text(connection, "id"),
        client_text(connection),
        destination_text(connection),
        field_text(connection, "state"),
        field_text(connection, "lane"),
        span_text(field_number(connection, "age_ms")),
        span_text(field_number(connection, "idle_ms")),
        amount_text((double)field_number(connection, "bytes_from_client")),
        amount_text((double)field_number(connection, "bytes_to_client")),
    }};

    for (size_t i = 0; !connection && i < COLUMN_COUNT; i++)
        row.cells[i] = text_format("%s", headings[i]);
    return row;
}

static void measure_row(int *widths, struct row row)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        widths[i] = MAX(widths[i], (int)strlen(row.cells[i].text));
}

static void print_row(const int *widths, struct row row)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        printf("%s%*s", i ? "  " : "", i < FIRST_FIGURE ? -widths[i] : widths[i],
               row.cells[i].text);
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
    int widths[COLUMN_COUNT] = {};

    for (size_t i = 0; i < count; i++)
        rows[i + 1] = json_array_get(connections, i);
    qsort(rows + 1, count, sizeof(*rows), oldest_first);
    for (size_t i = 0; i <= count; i++)
        measure_row(widths, row_of(rows[i]));
    for (size_t i = 0; i <= count; i++)
        print_row(widths, row_of(rows[i]));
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

static bool is_made_of(const char *word, const char *characters)
{
    return word[0] && !word[strspn(word, characters)];
}

int kill_matching(const struct instance *instance, json_t *request)
{
    bool by_id = json_object_get(request, "id") != NULL;
    json_auto_t *reply = ask_daemon_once(instance, request);
    size_t count = json_array_size(json_object_get(reply, "connections"));

    if (!reply)
        return EXIT_FAILURE;
    if (by_id && count == 0)
        return cli_fail(must_format("no open connection has that ID"));
    printf("%zu connection%s reset\n", count, plural(count));
    return EXIT_SUCCESS;
}

/* With --client, the operand is a target whatever it looks like. */
static json_t *request_for(const char *word, const char *client)
{
    if (!client && is_made_of(word, DIGITS))
        return json_pack("{s:s,s:I}", "command", "kill", "id", (json_int_t)strtoll(word, NULL, 10));
    if (!client && (strchr(word, ':') || is_made_of(word, DIGITS "./")))
        return request_make("kill", "client", word, NULL);
    return request_make("kill", "target", word, "client", client, NULL);
}

int run_kill(const struct call *call)
{
    return kill_matching(&call->instance,
                         request_for(call->operands[0], call->values[OPTION_CLIENT]));
}
