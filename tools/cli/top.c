#include <stdlib.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "config/text.h"
#include "dashboard.h"
#include "layout.h"
#include "screen.h"

#define REFRESH_MS 1000
#define INTERVAL_REFRESHES 5
#define TIMEOUT_SECONDS 2 /* short, since keys are not read meanwhile */

static const json_t *latest_of(const json_t *history)
{
    return json_array_get(history, json_array_size(history) - 1);
}

/* A new daemon's totals cannot be compared with the last one's. */
static bool continues(const json_t *last, const json_t *status)
{
    return field_number(last, "pid") == field_number(status, "pid") &&
           field_number(last, "uptime_ms") <= field_number(status, "uptime_ms");
}

/* Adds a status reply to the history. Returns NULL, or a message that the caller frees. */
static char *sample(const struct query *query, json_t *history)
{
    json_auto_t *status = NULL;
    AUTO_FREE char *fault = ask(query, &status);

    if (fault)
        return text_ascii(fault);
    if (!continues(latest_of(history), status))
        json_array_clear(history);
    if (json_array_size(history) > INTERVAL_REFRESHES)
        json_array_remove(history, 0);
    json_array_append(history, status);
    return NULL;
}

/* Returns false when the user quits. */
static bool show_until_refresh(const json_t *history, const char *warning)
{
    uint64_t due = clock_now() + REFRESH_MS;
    enum input input = INPUT_REDRAW;

    for (uint64_t now = clock_now(); now < due && input != INPUT_QUIT; now = clock_now()) {
        if (input == INPUT_REDRAW)
            dashboard_draw(json_array_get(history, 0), latest_of(history), warning);
        input = screen_await_input((int)(due - now));
    }
    return input != INPUT_QUIT;
}

int run_top(const struct call *call)
{
    json_auto_t *request = request_brief_status(call->operands[0]);
    json_auto_t *history = json_array();
    struct query query = {.instance = &call->instance, .request = request};

    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return cli_fail(must_format("top needs a terminal; for scripts there is status --json"));
    char *fault = sample(&query, history) ?: screen_open();

    if (fault)
        return cli_fail(fault);
    query.timeout_seconds = TIMEOUT_SECONDS;
    while (show_until_refresh(history, fault)) {
        free(fault);
        fault = sample(&query, history);
    }
    free(fault);
    screen_close();
    return EXIT_SUCCESS;
}
