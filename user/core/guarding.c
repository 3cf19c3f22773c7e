#include "core/guarding.h"

#include "datapath/datapath.h"

/* Above every ticket's id, and exact as a JSON number. */
#define ID_BIT (1ULL << 52)

static_assert(GUARD_PAGE_SIZE <= CONNECTION_PAGE_SIZE);

static void on_notice(void *event_queue, const char *service, const char *text)
{
    announce(event_queue, "guard", service, "%s", text);
}

void guarding_open(struct services *services)
{
    const struct programs *programs = &services->datapath->programs;

    services->guards = guards_open(&(struct guard_setup){.loop = services->loop,
                                                         .instance = services->datapath->instance,
                                                         .no_ebpf = programs->unavailable,
                                                         .services = programs->services,
                                                         .clients_map = programs->map.clients,
                                                         .max_flows = programs->max_flows,
                                                         .on_notice = on_notice,
                                                         .context = services->events});
}

void guarding_commit(struct services *services)
{
    const struct config *config = services->config;
    AUTO_FREE uint32_t *indexes = must_calloc(config->service_count + 1, sizeof(*indexes));

    for (size_t i = 0; i < config->service_count; i++)
        indexes[i] = services->configured[i]->index;
    guards_commit(services->guards, config, indexes);
}

void guarding_close(struct services *services)
{
    /* A drain of the conductor ends with the daemon, and must not shut the servers for good. */
    for (size_t i = 0; services->config && i < services->config->service_count; i++) {
        const struct service *service = services->configured[i];

        if (service->config->guard_count)
            WRITE_ONCE(service->state->draining, service->admin_state != ADMIN_ACTIVE);
    }
    if (services->guards)
        guards_close(services->guards);
    services->guards = NULL;
}

bool guarding_needs_devices(const struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++)
        if (!config->services[i].guard_count)
            return true;
    return false;
}

void guarding_describe(const struct guards *guards, uint32_t index,
                       const struct service_config *config, struct service_view *view)
{
    const struct guard_state *state = guards_state(guards, index, config);

    if (!state)
        return;
    view->lanes.kernel = view->running = view->open = READ_ONCE(state->open);
    view->totals.served.kernel = READ_ONCE(state->admitted);
    view->guard.peak = READ_ONCE(state->peak);
    for (int i = 0; i < REFUSAL_COUNT; i++)
        view->guard.would_refuse[i] = READ_ONCE(state->would_refuse[i]);
}

static void list_if_matching(struct guards *guards, const struct connection_query *query,
                             uint64_t cookie, const struct guard_connection *connection,
                             struct connection_page *page)
{
    const struct tuple *tuple = &connection->tuple;
    uint64_t id = ID_BIT | (cookie & (ID_BIT - 1));
    struct guard_details details;

    if ((query->filter->id && query->filter->id != id) ||
        (query->service && query->service->index != connection->service) ||
        !connections_filter_takes(query->filter, tuple) ||
        !guards_read_details(guards, cookie, connection, &details) ||
        (query->kill && !guards_kill(guards, cookie, connection)))
        return;

    struct connection_view *view = &page->at[page->count++];

    *view = (struct connection_view){.id = id,
                                     .client = {tuple->remote, tuple->remote_port, 0},
                                     .listen = {tuple->local, tuple->local_port, 0},
                                     .state = CONNECTION_RUNNING,
                                     .lane = LANE_KERNEL,
                                     .age_ms = details.age_ms,
                                     .idle_ms = details.idle_ms,
                                     .bytes_from_client = details.received,
                                     .bytes_to_client = details.sent};
    memcpy(view->service, details.service, sizeof(view->service));
}

void guarding_list(struct guards *guards, const struct connection_query *query,
                   struct connection_page *page)
{
    struct guard_page entries = {.bucket = page->cursor & ~GUARD_CURSOR};

    page->cursor = guards_read_page(guards, &entries) ? GUARD_CURSOR | entries.bucket : 0;
    page->count = 0;
    for (size_t i = 0; i < entries.count; i++)
        list_if_matching(guards, query, entries.cookies[i], &entries.connections[i], page);
}
