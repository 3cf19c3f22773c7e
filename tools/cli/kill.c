#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "layout.h"

#define DIGITS "0123456789"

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
