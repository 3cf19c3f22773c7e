/* Guarded connections, as operators list and end them. */
#include <bpf/bpf.h>
#include <errno.h>
#include <sys/param.h>

#include "guard/sockets.h"
#include "guard/state.h"

/* A bucket of the hash map stays a valid position as entries come and go. */
bool guards_read_page(const struct guards *guards, struct guard_page *page)
{
    __u32 count = GUARD_PAGE_SIZE;
    int error =
        guards_are_loaded(guards)
            ? bpf_map_lookup_batch(guards->programs.map.sockets, &page->bucket, &page->bucket,
                                   page->cookies, page->connections, &count, NULL)
            : -ENODEV;

    page->count = !error || error == -ENOENT ? count : 0;
    return !error;
}

bool guards_read_details(const struct guards *guards, uint64_t cookie,
                         const struct guard_connection *connection, struct guard_details *details)
{
    uint64_t now = guards->setup.loop->now;

    if (socket_read_traffic(guards->diag, cookie, connection, details))
        return false;
    details->service = guards->setup.services[connection->service].name;
    details->age_ms = MAX(now - MIN(connection->since / NS_PER_MS, now), details->idle_ms);
    return true;
}

bool guards_kill(struct guards *guards, uint64_t cookie, const struct guard_connection *connection)
{
    int error = socket_destroy(guards->diag, cookie, connection);

    if (error == -EOPNOTSUPP)
        guards_warn(guards, "this kernel cannot end a guarded connection: "
                            "it lacks CONFIG_INET_DIAG_DESTROY");
    if (!error)
        guard_programs_run(&guards->programs,
                           (struct guard_command){.opcode = GUARD_RELEASE, .cookie = cookie});
    return !error;
}
