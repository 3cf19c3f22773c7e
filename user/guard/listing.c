#include "guard/listing.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/param.h>

#include "guard/sockets.h"
#include "guard/state.h"

/* Above every ticket's id, and exact as a JSON number. */
#define ID_BIT (1ULL << 52)

static uint64_t id_of(uint64_t cookie)
{
    return ID_BIT | (cookie & (ID_BIT - 1));
}

static bool matches(const struct connection_query *query, uint64_t cookie,
                    const struct guard_connection *connection)
{
    const struct connection_filter *filter = query->filter;

    return (!filter->id || filter->id == id_of(cookie)) &&
           (!query->service || query->service->index == connection->service) &&
           connections_filter_takes(filter, &connection->tuple);
}

static bool describe(const struct guards *guards, uint64_t cookie,
                     const struct guard_connection *connection, struct connection_view *view)
{
    const struct conductor *conductor = guards->conductor;
    const struct tuple *tuple = &connection->tuple;
    struct socket_traffic traffic;

    if (socket_read_traffic(guards->diag, cookie, connection, &traffic))
        return false;

    uint64_t age = conductor->loop.now - MIN(connection->since / NS_PER_MS, conductor->loop.now);

    *view = (struct connection_view){.id = id_of(cookie),
                                     .client = {tuple->remote, tuple->remote_port, 0},
                                     .listen = {tuple->local, tuple->local_port, 0},
                                     .state = CONNECTION_RUNNING,
                                     .lane = LANE_KERNEL,
                                     .age_ms = MAX(age, traffic.idle_ms),
                                     .idle_ms = traffic.idle_ms,
                                     .bytes_from_client = traffic.received,
                                     .bytes_to_client = traffic.sent};
    memcpy(view->service, conductor->service_states[connection->service].name,
           sizeof(view->service));
    return true;
}

static bool cut(struct guards *guards, uint64_t cookie, const struct guard_connection *connection)
{
    int error = socket_destroy(guards->diag, cookie, connection);

    if (error == -EOPNOTSUPP)
        guards_complain(guards, "this kernel cannot end a guarded connection: "
                                "it lacks CONFIG_INET_DIAG_DESTROY");
    if (!error)
        guard_programs_run(&guards->programs,
                           (struct guard_command){.opcode = GUARD_RELEASE, .cookie = cookie});
    return !error;
}

/* The rest of the cursor is the map's own: a bucket, which stays valid as entries come and go. */
void guards_list(struct guards *guards, const struct connection_query *query,
                 struct connection_page *page)
{
    uint64_t cookies[CONNECTION_PAGE_SIZE];
    struct guard_connection connections[CONNECTION_PAGE_SIZE];
    __u32 bucket = page->cursor & ~GUARD_CURSOR;
    __u32 count = CONNECTION_PAGE_SIZE;
    int error = guards ? bpf_map_lookup_batch(guards->programs.map.sockets, &bucket, &bucket,
                                              cookies, connections, &count, NULL)
                       : -ENODEV;

    page->count = 0;
    page->cursor = error ? 0 : GUARD_CURSOR | bucket;
    for (size_t i = 0; (!error || error == -ENOENT) && i < count; i++)
        page->count += matches(query, cookies[i], &connections[i]) &&
                       describe(guards, cookies[i], &connections[i], &page->at[page->count]) &&
                       (!query->kill || cut(guards, cookies[i], &connections[i]));
}
