/* Joins fleet/ to the control thread, which runs it, and to the scheduler. */
#include <unistd.h>

#include "base/memory.h"
#include "core/fleet_shares.h"
#include "daemon/control_thread.h"

static char *exchange_job(struct conductor *conductor, void *member)
{
    exchange_shares(&conductor->services, member);
    return NULL;
}

/* Before the control thread starts and after it has ended, the fleet is on the scheduler's. */
static bool exchange(void *context, struct member *member)
{
    struct control_thread *control = context;

    if (gettid() == getpid()) {
        loop_read_clock(&control->conductor->loop);
        exchange_shares(&control->conductor->services, member);
        return true;
    }

    AUTO_FREE char *fault = mailbox_call(&control->mailbox, exchange_job, member);

    return !fault;
}

static void on_notice(void *context, const char *target, const char *text)
{
    const struct control_thread *control = context;

    announce(&control->conductor->events, "fleet", target, "%s", text);
}

char *fleet_commands_open(struct control_thread *control, bool takes_over)
{
    const struct control_ops *ops = &control->ops;
    const struct fleet_callbacks callbacks = {exchange, ops->config, ops->set, on_notice, control};

    if (!control->config->fleet.name)
        return NULL;
    control->conductor->services.in_fleet = true;
    return fleet_open(&control->fleet, control->base, ops->instance, &callbacks, takes_over);
}

static struct fleet *fleet_of(void *context)
{
    return ((struct control_thread *)context)->fleet;
}

static char *describe(void *context, const char *service, json_t *reply)
{
    return fleet_describe(fleet_of(context), service, reply);
}

static char *set(void *context, const char *target, const char *key, const char *value,
                 uint64_t *awaited)
{
    return fleet_set(fleet_of(context), target, key, value, awaited);
}

static char *forget(void *context, const char *member, bool *alive, uint64_t *awaited)
{
    return fleet_forget(fleet_of(context), member, alive, awaited);
}

static char *result(void *context, uint64_t *awaited)
{
    return fleet_result(fleet_of(context), awaited);
}

void fleet_commands_fill_ops(struct control_ops *ops)
{
    ops->fleet_describe = describe;
    ops->fleet_set = set;
    ops->fleet_forget = forget;
    ops->fleet_result = result;
}
