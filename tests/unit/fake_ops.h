/* The control_ops of a daemon that has a real configuration and no scheduler. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "control/ops.h"

#define FAKE_RUNNING 3 /* on each backend */

struct fake {
    struct control_ops ops;
    struct instance instance;
    struct config *config;
    bool stalled;
    bool draining;
    bool subscribed;
    bool refuses_reload;
    unsigned calls;
    /* Of the last call of connections(). */
    struct connection_filter filter;
    struct prefix client;
    bool killed;
};

static const struct config *fake_config(void *context)
{
    struct fake *fake = context;

    return fake->config;
}

static bool fake_is_stalled(void *context)
{
    struct fake *fake = context;

    return fake->stalled;
}

static bool fake_is_draining(void *context)
{
    struct fake *fake = context;

    return fake->draining;
}

static void fake_service_view(const struct service_config *config, struct service_view *view)
{
    view->config = *config;
    view->backend_count = config->director_count + config->sorter_count;
    view->backends = must_calloc(view->backend_count, sizeof(*view->backends));
    view->open = view->running = FAKE_RUNNING * (uint32_t)config->director_count;
    view->totals.served.relay = 5;
    view->totals.datagrams_dropped = 6;
    view->guard.peak = 7;
    view->guard.would_refuse[REFUSAL_DENIED] = 8;
    view->total_share = UNLIMITED;
    view->refused[REFUSAL_QUEUE_FULL] = 1ULL << 40;
    histogram_add(&view->totals.waits, 1);
    histogram_add(&view->totals.waits, 1050);
    for (size_t i = 0; i < view->backend_count; i++)
        view->backends[i] = (struct backend_view){.config = *config_backend_at(config, i),
                                                  .relay_reason = NO_RELAY_REASON,
                                                  .sorter = i >= config->director_count,
                                                  .limit = config_backend_at(config, i)->multimax,
                                                  .share = i == 1 ? 2 : UNLIMITED,
                                                  .running = FAKE_RUNNING};
}

static char *fake_view(void *context, const char *service_or_null, struct view *view)
{
    struct fake *fake = context;
    const struct config *config = fake->config;

    fake->calls++;
    *view = (struct view){.config = *config,
                          .ebpf = true,
                          .max_flows = 64,
                          .mode = MODE_BATCH,
                          .pools = {{1, 1024}, {2, 256}}};
    view->services = must_calloc(config->service_count, sizeof(*view->services));
    for (size_t i = 0; i < config->service_count; i++)
        if (!service_or_null || strcmp(service_or_null, config->services[i].name) == 0)
            fake_service_view(&config->services[i], &view->services[view->service_count++]);
    if (view->service_count)
        return NULL;
    view_free(view);
    *view = (struct view){};
    return must_format("no service %s", service_or_null ? service_or_null : "at all");
}

static char *fake_connections(void *context, const struct connection_filter *filter, bool kill,
                              struct connection_page *page)
{
    struct fake *fake = context;

    fake->calls++;
    fake->filter = *filter;
    fake->client = filter->client ? *filter->client : (struct prefix){};
    fake->killed = kill;
    page->cursor++;
    page->count = 1;
    page->at[0] = (struct connection_view){.id = 7, .service = "s", .state = CONNECTION_WAITING};
    return NULL;
}

static char *fake_set(void *context, const char *target, const char *key, const char *value)
{
    struct fake *fake = context;

    fake->calls++;
    return config_set(fake->config, target, key, value, &(struct config_target){});
}

static char *fake_drain(void *context, const char *target, bool)
{
    struct fake *fake = context;

    fake->calls++;
    return config_resolve(fake->config, target, &(struct config_target){});
}

static char *fake_add(void *context, const char *target, bool sorter, const char *definition)
{
    struct fake *fake = context;

    fake->calls++;
    return config_add_backend(fake->config, target, sorter, definition, &(struct config_target){});
}

static char *fake_remove(void *context, const char *target)
{
    struct fake *fake = context;

    fake->calls++;
    return config_remove_backend(fake->config, target, &(struct config_target){});
}

static char *fake_reload(void *context, struct config *config, FILE *messages, bool *applied)
{
    struct fake *fake = context;

    *applied = !fake->refuses_reload;
    config_free(fake->refuses_reload ? config : fake->config);
    if (fake->refuses_reload)
        return must_format("a port is taken");
    fake->config = config;
    fputs("reloaded\n", messages);
    return NULL;
}

static void fake_set_subscribed(void *context, bool subscribed)
{
    struct fake *fake = context;

    fake->subscribed = subscribed;
}

static char *fake_fleet_describe(void *context, const char *, json_t *)
{
    struct fake *fake = context;

    fake->calls++;
    return must_format("no fleet");
}

static char *fake_fleet_set(void *context, const char *, const char *, const char *, uint64_t *)
{
    return fake_fleet_describe(context, NULL, NULL);
}

static char *fake_fleet_forget(void *context, const char *, bool *, uint64_t *)
{
    return fake_fleet_describe(context, NULL, NULL);
}

/* No change is ever awaited, so nothing asks for a fleet_result(). */
static void fake_init(struct fake *fake, struct config *config, const char *path)
{
    *fake = (struct fake){.instance.socket_path = "socket", .config = config};
    fake->ops = (struct control_ops){.context = fake,
                                     .instance = &fake->instance,
                                     .config_path = path,
                                     .config = fake_config,
                                     .is_stalled = fake_is_stalled,
                                     .is_draining = fake_is_draining,
                                     .set_subscribed = fake_set_subscribed,
                                     .view = fake_view,
                                     .connections = fake_connections,
                                     .set = fake_set,
                                     .drain = fake_drain,
                                     .add = fake_add,
                                     .remove = fake_remove,
                                     .reload = fake_reload,
                                     .fleet_describe = fake_fleet_describe,
                                     .fleet_set = fake_fleet_set,
                                     .fleet_forget = fake_fleet_forget};
}
