#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "config/text.h"
#include "layout.h"

#define RECONNECT_PAUSE_US 10000

static void print_time(json_int_t unix_ms)
{
    time_t seconds = unix_ms / 1000;
    struct tm local = {};

    localtime_r(&seconds, &local);
    printf("%02d:%02d:%02d.%03d ", local.tm_hour, local.tm_min, local.tm_sec,
           (int)(unix_ms % 1000));
}

static void print_ending(const json_t *event)
{
    printf("%s: %s %s", destination_text(event).text, client_text(event).text,
           field_text(event, "outcome").text);
    if (json_object_get(event, "reason"))
        printf(" (%s)", field_text(event, "reason").text);
    printf(", waited %s", span_text(field_number(event, "wait_ms")).text);
    if (json_object_get(event, "lane"))
        printf(", ran %s by %s, in %s, out %s", span_text(field_number(event, "duration_ms")).text,
               field_text(event, "lane").text,
               amount_text((double)field_number(event, "bytes_from_client")).text,
               amount_text((double)field_number(event, "bytes_to_client")).text);
    putchar('\n');
}

static void print_for_people(const json_t *event)
{
    AUTO_FREE char *text = text_printable(json_string_value(json_object_get(event, "text")) ?: "");

    print_time(field_number(event, "time_ms"));
    if (field_equals(event, "event", "connection"))
        print_ending(event);
    else if (field_equals(event, "event", "gap"))
        printf("events missed here: %s\n", field_text(event, "lost").text);
    else
        printf("%s: %s\n", field_text(event, "target").text, text);
}

/* Until the connection or the output ends. A line that the daemon's exit cut short is left out. */
static void follow(FILE *stream, bool json)
{
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    while (fflush(stdout) == 0 && getline(&line, &size, stream) > 0) {
        json_auto_t *event = json_loads(line, 0, NULL);

        if (event && json)
            print_json(event, JSON_COMPACT);
        else if (event)
            print_for_people(event);
    }
}

int run_events(const struct call *call)
{
    json_auto_t *request = request_make("events", NULL);
    FILE *stream = NULL;
    struct query query = {.instance = &call->instance, .request = request, .stream = &stream};

    for (bool first = true;; first = false) {
        json_auto_t *reply = NULL;
        char *fault = ask(&query, &reply);

        if (fault)
            return cli_fail(fault);
        if (!first)
            fputs("penstock: connected again; events in between are missing\n", stderr);
        follow(stream, call->given[OPTION_JSON]);
        fclose(stream);
        if (ferror(stdout))
            return EXIT_FAILURE;
        usleep(RECONNECT_PAUSE_US);
    }
}
