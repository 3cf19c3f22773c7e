/* The control_ops that only look, and `kill`. */
#include "base/memory.h"
#include "core/backend.h"
#include "core/connections.h"
#include "core/service.h"
#include "core/snapshot.h"
#include "daemon/control_thread.h"

/* The scheduler ticks every second. */
#define STALL_MS 3000

static const struct config *queries_config(void *context)
{
    struct control_thread *control = context;

    return control->config;
}

static bool queries_is_stalled(void *context)
{
    struct control_thread *control = context;
    uint64_t last_tick = control->conductor->last_tick;

    return clock_now() > last_tick + STALL_MS;
}

static bool queries_is_draining(void *context)
{
    struct control_thread *control = context;

    return control->conductor->draining || control->conductor->stopping;
}

static void queries_set_subscribed(void *context, bool subscribed)
{
    struct control_thread *control = context;

    control->conductor->event_queue.subscribed = subscribed;
}

struct place {
    struct service *service;
    struct backend *backend;
};

static bool find_removed(const struct conductor *conductor, const char *target, struct place *place)
{
    for (uint32_t index = 0; conductor->has_removed && index < SERVICES_MAX; index++) {
        struct service *service = conductor->service_at[index];

        *place = (struct place){service, NULL};
        if (service && strcmp(service->config->name, target) == 0)
            return true;
        for (place->backend = service ? service->roster : NULL; place->backend;
             place->backend = place->backend->hh.next)
            if (strcmp(backend_name(place->backend).text, target) == 0)
                return true;
    }
    return false;
}

/* Unlike a change, a query may name what has been removed and still drains. */
static char *find_place(struct conductor *conductor, const char *target, struct place *place)
{
    struct config_target found = {-1, -1};
    char *fault = target ? config_resolve(conductor->config, target, &found) : NULL;

    services_reap(conductor, false);
    if (fault && find_removed(conductor, target, place)) {
        free(fault);
        return NULL;
    }
    *place = (struct place){NULL, NULL};
    if (!fault && found.service >= 0)
        place->service = conductor->services[found.service];
    if (place->service && found.backend >= 0)
        place->backend = place->service->backends[found.backend];
    return fault;
}

struct view_call {
    const char *service;
    struct view *view;
};

static char *view_job(struct conductor *conductor, void *argument)
{
    struct view_call *call = argument;
    struct place place;
    char *fault = find_place(conductor, call->service, &place);

    if (!fault)
        snapshot_take(conductor, place.service, call->view);
    return fault;
}

static char *queries_view(void *context, const char *service_or_null, struct view *view)
{
    struct control_thread *control = context;
    char *fault =
        mailbox_call(&control->mailbox, view_job, &(struct view_call){service_or_null, view});

    if (fault)
        return fault;
    view->ebpf_error = control->conductor->programs.unavailable;
    view->fleet = fleet_summarize(control->fleet);
    view->config_error = control->config_error;
    view->config_fallback = control->config_error;
    return NULL;
}

static char *prepare_job(struct conductor *conductor, void *)
{
    snapshot_prepare(conductor);
    return NULL;
}

void queries_prepare_views(struct control_thread *control)
{
    free(mailbox_call(&control->mailbox, prepare_job, NULL));
}

struct connections_call {
    struct connection_query query;
    struct connection_page *page;
};

static char *connections_job(struct conductor *conductor, void *argument)
{
    struct connections_call *call = argument;
    struct place place;
    char *fault = find_place(conductor, call->query.filter->target, &place);

    if (fault)
        return fault;
    call->query.service = place.service;
    call->query.backend = place.backend;
    connections_list(conductor, &call->query, call->page);
    return NULL;
}

static char *queries_connections(void *context, const struct connection_filter *filter, bool kill,
                                 struct connection_page *page)
{
    struct control_thread *control = context;
    struct connections_call call = {{.filter = filter, .kill = kill}, page};

    return mailbox_call(&control->mailbox, connections_job, &call);
}

void queries_fill_ops(struct control_ops *ops)
{
    ops->config = queries_config;
    ops->is_stalled = queries_is_stalled;
    ops->is_draining = queries_is_draining;
    ops->set_subscribed = queries_set_subscribed;
    ops->view = queries_view;
    ops->connections = queries_connections;
}
