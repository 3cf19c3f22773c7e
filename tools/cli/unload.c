#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/pins.h"
#include "cli.h"
#include "core/unload.h"
#include "daemon/release_pipe.h"

static int fail_with(const char *action, const char *path, int result)
{
    bool denied = result == -EACCES || result == -EPERM;

    return cli_fail(must_format("cannot %s %s: %s%s", action, path, strerror(-result),
                                denied ? "; unload needs root" : ""));
}

static int fail_as_busy(const struct instance *instance, uint32_t open)
{
    return cli_fail(must_format("instance %s has open connections (%u); wait for them to end, "
                                "or reset them with --force",
                                instance->name, open));
}

int run_unload(const struct call *call)
{
    const struct instance *instance = &call->instance;
    struct unload_result unloaded = {};
    struct conductor_state released = {};

    /* A stopped fleet member's last process resets the connections itself, and then tells etcd. */
    if (release_pipe_has_reader(instance))
        pins_read_conductor(instance, &released);
    if (released.places.count.forwarded && !call->given[OPTION_FORCE])
        return fail_as_busy(instance, released.places.count.forwarded);

    int result = release_pipe_lock_instance(instance, RELEASE_RESET);

    if (result == -EWOULDBLOCK)
        return cli_fail(
            must_format("the daemon of instance %s is running; stop it first", instance->name));
    if (result < 0)
        return fail_with("lock the instance in", instance->run_directory, result);

    AUTO_FREE char *shares = instance_file(instance, "fleet");
    bool has_shares = access(shares, F_OK) == 0;

    result = kernel_unload(instance, call->given[OPTION_FORCE] ? UNLOAD_FORCE : UNLOAD_IF_IDLE,
                           &unloaded);
    if (result == 0)
        instance_remove_files(instance);
    /* A lock file of root's would keep out a daemon that runs as another user. */
    instance_remove_file(instance, "lock");
    if (result == -EBUSY)
        return fail_as_busy(instance, unloaded.open);
    if (result < 0)
        return fail_with("unload", instance->pin_directory, result);
    unloaded.open = MAX(unloaded.open, released.places.count.forwarded);
    if (!unloaded.found && !released.format)
        printf("instance %s has nothing in the kernel\n", instance->name);
    else if (unloaded.open)
        printf("instance %s unloaded; connections reset: %u\n", instance->name, unloaded.open);
    else
        printf("instance %s unloaded\n", instance->name);
    if (has_shares)
        printf("its fleet may still keep shares for it: start it again, or run "
               "`penstock fleet forget` on another member\n");
    return EXIT_SUCCESS;
}
