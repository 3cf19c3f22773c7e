/* The control_ops that only look, and `kill`. */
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

    return control->conductor->services.draining || control->conductor->services.stopping;
}

static void queries_set_subscribed(void *context, bool subscribed)
{
    struct control_thread *control = context;

    control->conductor->events.subscribed = subscribed;
}

struct target {
    struct service *service;
    struct backend *backend;
};

static bool find_removed(const struct conductor *conductor, const char *target,
                         struct target *named)
{
    for (struct service *service = conductor->services.has_removed ? conductor->services.list
                                                                   : NULL;
         service; service = service->next) {
        *named = (struct target){service, NULL};
        if (strcmp(service->config->name, target) == 0)
            return true;
        for (named->backend = service->backend_set; named->backend;
             named->backend = named->backend->hh.next)
            if (strcmp(backend_name(named->backend).text, target) == 0)
                return true;
    }
    return false;
}

/* Unlike a change, a query may name what has been removed and still drains. */
static char *find_target(struct conductor *conductor, const char *target, struct target *named)
{
    struct config_target found = {-1, -1};
    char *fault = target ? config_resolve(conductor->services.config, target, &found) : NULL;

    services_reap(&conductor->services, false);
    if (fault && find_removed(conductor, target, named)) {
        free(fault);
        return NULL;
    }
    *named = (struct target){NULL, NULL};
    if (!fault && found.service >= 0)
        named->service = conductor->services.configured[found.service];
    if (named->service && found.backend >= 0)
        named->backend = named->service->backends[found.backend];
    return fault;
}

struct view_call {
    const char *service;
    struct view *view;
    struct snapshot snapshot;
};

static char *view_job(struct conductor *conductor, void *argument)
{
    struct view_call *call = argument;
    struct target named;

    if (!call->snapshot.services) {
        char *fault = find_target(conductor, call->service, &named);

        if (fault)
            return fault;
        call->snapshot = snapshot_begin(conductor, named.service, call->view);
    }
    return snapshot_take(conductor, &call->snapshot, STEP_BUDGET) ? NULL : job_unfinished;
}

static char *queries_view(void *context, const char *service_or_null, struct view *view)
{
    struct control_thread *control = context;
    char *fault = mailbox_call(&control->mailbox, view_job,
                               &(struct view_call){.service = service_or_null, .view = view});

    if (fault)
        return fault;

    view->fleet = fleet_summarize(control->fleet);
    view->config_error = control->config_error;
    view->config_fallback = control->config_error;
    return NULL;
}

void queries_prepare_views(struct control_thread *control)
{
    free(mailbox_call(&control->mailbox, view_job, &(struct view_call){}));
}

struct connections_call {
    struct connection_query query;
    struct connection_page *page;
};

static char *connections_job(struct conductor *conductor, void *argument)
{
    struct connections_call *call = argument;
    struct target named;
    char *fault = find_target(conductor, call->query.filter->target, &named);

    if (fault)
        return fault;
    call->query.service = named.service;
    call->query.backend = named.backend;
    connections_list(&conductor->services, &call->query, call->page);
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
