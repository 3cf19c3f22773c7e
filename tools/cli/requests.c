/* The subcommands that only pass one request to the daemon. */
#include <stdlib.h>

#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "config/text.h"
#include "layout.h"

#define RELOAD_SECONDS 60

int run_config(const struct call *call)
{
    json_t *reply = ask_daemon(&call->instance, request_make("config", NULL));
    const char *text = json_string_value(json_object_get(reply, "config"));

    if (text)
        fputs(text, stdout);
    return exit_status_of(reply);
}

int run_set(const struct call *call)
{
    AUTO_FREE char *value = join_words(call->operands + 2, call->operand_count - 2);
    json_t *request = request_make("set", "target", call->operands[0], "key", call->operands[1],
                                   "value", value, NULL);

    if (call->given[OPTION_FLEET])
        json_object_set_new(request, "fleet", json_true());
    return exit_status_of(ask_daemon(&call->instance, request));
}

int run_enable(const struct call *call)
{
    json_t *request = request_make("enable", "target", call->operands[0], NULL);

    return exit_status_of(ask_daemon(&call->instance, request));
}

int run_add(const struct call *call)
{
    AUTO_FREE char *definition =
        call->operand_count > 1 ? join_words(call->operands + 1, call->operand_count - 1) : NULL;
    json_t *request =
        request_make("add", "target", call->operands[0], "definition", definition, NULL);

    if (call->given[OPTION_SORTER])
        json_object_set_new(request, "sorter", json_true());
    return exit_status_of(ask_daemon_once(&call->instance, request));
}

int run_remove(const struct call *call)
{
    const char *target = call->operands[0];
    json_t *reply =
        ask_daemon_once(&call->instance, request_make("remove", "target", target, NULL));

    if (reply)
        print_remaining(target, field_number(reply, "remaining"));
    return exit_status_of(reply);
}

int run_reload(const struct call *call)
{
    json_auto_t *request = request_make("reload", NULL);
    json_auto_t *reply = NULL;
    struct query query = {
        .instance = &call->instance, .request = request, .timeout_seconds = RELOAD_SECONDS};
    char *fault = ask(&query, &reply);
    const json_t *messages = json_object_get(reply, "messages");

    for (size_t i = 0; i < json_array_size(messages); i++) {
        AUTO_FREE char *line = text_printable(json_string_value(json_array_get(messages, i)) ?: "");

        fprintf(fault ? stderr : stdout, "%s\n", line);
    }
    return fault ? cli_fail(fault) : EXIT_SUCCESS;
}
