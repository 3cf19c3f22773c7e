#include "core/unload.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/pins.h"
#include "datapath/attach.h"
#include "datapath/inject.h"
#include "guard/programs.h"
#include "net/links.h"

static void reset_both_ends(void *context, const void *client, const void *value)
{
    struct injector *injector = context;
    const struct flow *flow = value;

    if (!flow_is_live(flow->state))
        return;
    inject_resets(injector, client, flow);
    if (injector->count > INJECT_BATCH / 2) {
        injector_flush(injector);
        /* Lets ksoftirqd empty the loopback device's queue, which would otherwise overflow. */
        sched_yield();
    }
}

static int reset_flows(const struct instance *instance, uint32_t cookie)
{
    AUTO_FREE struct injector *injector = must_calloc(1, sizeof(*injector));
    AUTO_CLOSE int flows = pins_open(instance, "flows");
    int error = injector_open(injector, cookie);

    if (!error)
        error = flows < 0 ? flows : map_walk(flows, reset_both_ends, injector);
    injector_flush(injector);
    injector_close(injector);
    sched_yield();
    return error;
}

static int detach_everywhere(const struct instance *instance)
{
    struct mnl_socket *socket = netlink_open(NETLINK_ROUTE);
    AUTO_FREE struct link *links = NULL;
    int count = socket ? links_list(socket, &links) : -errno;

    /* Backwards, so that the loopback device, which carries the resets, goes last. */
    for (int i = count; links && i-- > 0;)
        forwarder_detach(instance, socket, links[i].ifindex);
    netlink_close(socket);
    return count < 0 ? count : 0;
}

int kernel_unload(const struct instance *instance, enum unload_mode mode,
                  struct unload_result *result)
{
    struct conductor_state state = {};
    int error = pins_read_conductor(instance, &state);

    *result = (struct unload_result){.found = access(instance->pin_directory, F_OK) == 0,
                                     .open = state.places.count.forwarded};
    if (error && error != -ENOENT)
        return error;
    result->guards = state.format == STATE_FORMAT && guard_pins_in_force(instance);
    if (result->guards)
        result->open = guard_pins_count_others(instance);
    if (result->open && mode != UNLOAD_FORCE)
        return -EBUSY;
    result->held = pins_hold_slots(instance);
    if (result->held && mode == UNLOAD_AT_STOP)
        return 0;

    /* Filters in another network namespace are out of reach, and go when it does. */
    bool elsewhere = state.format && state.network_namespace != network_namespace_cookie();

    libbpf_set_print(NULL);
    /* Without their flows, the ends of another format's connections are reset when they next send.
     */
    error = result->open && !elsewhere && state.format == STATE_FORMAT
                ? reset_flows(instance, state.cookie)
                : 0;
    if (!error && !elsewhere)
        error = detach_everywhere(instance);
    if (result->guards && mode == UNLOAD_AT_STOP)
        return error;
    return error || !result->found ? error : pins_remove(instance);
}
