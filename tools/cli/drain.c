#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <penstock/limit.h>

#include "base/loop.h"
#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "config/arguments.h"
#include "config/values.h"
#include "layout.h"

#define POLL_MS 200

/*
 * Summed over everything with the target's name, since a removed backend or service may share it
 * with its replacement.
 */
struct progress {
    json_int_t remaining;
    bool listed;
    bool active;
    bool removed;
};

static void count_in(struct progress *progress, const json_t *object, const char *figure)
{
    progress->remaining += field_number(object, figure);
    progress->listed = true;
    progress->active |= field_equals(object, "state", "active");
    progress->removed |= field_equals(object, "state", "removed");
}

static void count_backends(struct progress *progress, const json_t *backends, const char *name)
{
    for (size_t i = 0; i < json_array_size(backends); i++)
        if (field_equals(json_array_get(backends, i), "name", name))
            count_in(progress, json_array_get(backends, i), "running");
}

static struct progress progress_of(const json_t *status, const char *target)
{
    const json_t *services = json_object_get(status, "services");
    AUTO_FREE char *copy = must_format("%s", target);
    char *backend = copy;
    const char *name = strsep(&backend, "/");
    struct progress progress = {};

    if (strcasecmp(target, "conductor") == 0)
        return (struct progress){.remaining = field_number(status, "open"),
                                 .listed = true,
                                 .active = !field_is_true(status, "draining")};
    for (size_t i = 0; i < json_array_size(services); i++) {
        const json_t *service = json_array_get(services, i);

        if (!field_equals(service, "name", name))
            continue;
        if (backend) {
            count_backends(&progress, json_object_get(service, "directors"), backend);
            count_backends(&progress, json_object_get(service, "sorters"), backend);
        } else {
            count_in(&progress, service, "open");
        }
    }
    return progress;
}

/* Returns how many remain at the deadline, or -1 after printing why it cannot tell. */
static json_int_t await_end(const struct instance *instance, const char *target, uint64_t deadline)
{
    for (bool was_removed = false;;) {
        json_auto_t *status = ask_daemon(instance, request_make("status", NULL));
        struct progress progress = progress_of(status, target);
        uint64_t now = clock_now();

        if (!status)
            return -1;
        if (progress.active || !(progress.listed || was_removed)) {
            cli_fail(must_format("%s was %s meanwhile", target,
                                 progress.active ? "enabled" : "renamed or removed"));
            return -1;
        }
        if (progress.remaining == 0 || now >= deadline)
            return progress.remaining;
        was_removed = progress.removed;
        usleep(1000 * MIN(deadline - now, POLL_MS));
    }
}

static int kill_remaining(const struct call *call)
{
    return kill_matching(&call->instance, request_make("kill", "target", call->operands[0], NULL));
}

static int wait_for_drain(const struct call *call, uint32_t timeout)
{
    const char *target = call->operands[0];
    json_int_t remaining =
        await_end(&call->instance, target, timeout == UNLIMITED ? NEVER : clock_now() + timeout);

    if (remaining < 0)
        return EXIT_FAILURE;
    print_remaining(target, remaining);
    if (remaining == 0)
        return EXIT_SUCCESS;
    if (call->given[OPTION_KILL])
        kill_remaining(call);
    fflush(stdout);
    return cli_fail(must_format("%s did not drain within %s", target, span_text(timeout).text));
}

int run_drain(const struct call *call)
{
    const char *target = call->operands[0];
    const char *time = call->values[OPTION_TIMEOUT];
    uint32_t timeout = UNLIMITED;
    char *fault =
        time ? duration_type.parse(time, &(struct bounds){.unlimited = true}, &timeout) : NULL;

    if (fault)
        return arguments_misuse("penstock", fault_about("--timeout", ": ", fault));
    json_auto_t *reply = ask_daemon(&call->instance, request_make("drain", "target", target, NULL));

    if (!reply)
        return EXIT_FAILURE;
    print_remaining(target, field_number(reply, "remaining"));
    fflush(stdout);
    if (field_number(reply, "remaining") == 0)
        return EXIT_SUCCESS;
    if (call->given[OPTION_KILL] && !time && kill_remaining(call) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    return time || call->given[OPTION_WAIT] ? wait_for_drain(call, timeout) : EXIT_SUCCESS;
}
