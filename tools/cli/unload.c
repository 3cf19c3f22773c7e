#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli.h"
#include "kernel/unload.h"

static int fail_with(const char *action, const char *path, int result)
{
    bool denied = result == -EACCES || result == -EPERM;

    return cli_fail(must_format("cannot %s %s: %s%s", action, path, strerror(-result),
                                denied ? "; unload needs root" : ""));
}

int run_unload(const struct call *call)
{
    const struct instance *instance = &call->instance;
    struct unload_result unloaded = {0};
    int result = instance_lock(instance);

    if (result == -EWOULDBLOCK)
        return cli_fail(
            must_format("the daemon of instance %s is running; stop it first", instance->name));
    if (result < 0)
        return fail_with("lock the instance in", instance->run_directory, result);
    result = kernel_unload(instance, call->given[OPTION_FORCE], &unloaded);
    if (result == 0)
        instance_remove_files(instance);
    /* A lock file of root's would keep out a daemon that runs as another user. */
    instance_remove_file(instance, "lock");
    if (result == -EBUSY)
        return cli_fail(must_format("instance %s has open connections (%u); wait for them to end, "
                                    "or reset them with --force",
                                    instance->name, unloaded.open));
    if (result < 0)
        return fail_with("unload", instance->pin_directory, result);
    if (!unloaded.found)
        printf("instance %s has nothing in the kernel\n", instance->name);
    else if (unloaded.open)
        printf("instance %s unloaded; connections reset: %u\n", instance->name, unloaded.open);
    else
        printf("instance %s unloaded\n", instance->name);
    return EXIT_SUCCESS;
}
