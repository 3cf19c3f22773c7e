/*
 * A conductor without a scheduler, over a real configuration. It defines the functions of
 * remote/remote.h, so only one source of a program may include it.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "control/remote.h"

#define FAKE_RUNNING 3 /* on each backend */

struct remote {
    struct instance instance;
    struct config *config;
    const char *path;
    bool stalled;
    bool draining;
    bool subscribed;
    bool refuses_reload;
    unsigned calls;
    /* Of the last call of remote_connections(). */
    struct connection_filter filter;
    struct prefix client;
    bool killed;
};

const struct instance *remote_instance(const struct remote *remote)
{
    return &remote->instance;
}

const struct config *remote_config(const struct remote *remote)
{
    return remote->config;
}

bool remote_is_stalled(const struct remote *remote)
{
    return remote->stalled;
}

bool remote_is_draining(const struct remote *remote)
{
    return remote->draining;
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

char *remote_view(struct remote *remote, const char *service_or_null, struct view *view)
{
    const struct config *config = remote->config;

    remote->calls++;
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

void view_free(struct view *view)
{
    for (size_t i = 0; i < view->service_count; i++)
        free(view->services[i].backends);
    free(view->services);
}

char *remote_connections(struct remote *remote, const struct connection_filter *filter, bool kill,
                         struct connection_page *page)
{
    remote->calls++;
    remote->filter = *filter;
    remote->client = filter->client ? *filter->client : (struct prefix){};
    remote->killed = kill;
    page->cursor++;
    page->count = 1;
    page->at[0] = (struct connection_view){.id = 7, .service = "s", .state = CONNECTION_WAITING};
    return NULL;
}

char *remote_set(struct remote *remote, const char *target, const char *key, const char *value)
{
    remote->calls++;
    return config_set(remote->config, target, key, value, &(struct config_target){});
}

char *remote_fleet_describe(struct remote *remote, const char *service_or_null, json_t *reply)
{
    (void)service_or_null, (void)reply;
    remote->calls++;
    return must_format("no fleet");
}

char *remote_fleet_set(struct remote *remote, const char *target, const char *key,
                       const char *value, uint64_t *awaited)
{
    (void)key, (void)value;
    *awaited = 0;
    return remote_fleet_describe(remote, target, NULL);
}

char *remote_fleet_forget(struct remote *remote, const char *member, bool *alive, uint64_t *awaited)
{
    *awaited = 0;
    *alive = false;
    return remote_fleet_describe(remote, member, NULL);
}

char *remote_fleet_result(struct remote *remote, uint64_t *awaited)
{
    *awaited = 0;
    return remote_fleet_describe(remote, NULL, NULL);
}

char *remote_drain(struct remote *remote, const char *target)
{
    remote->calls++;
    return config_resolve(remote->config, target, &(struct config_target){});
}

char *remote_enable(struct remote *remote, const char *target)
{
    return remote_drain(remote, target);
}

char *remote_add(struct remote *remote, const char *target, bool sorter, const char *definition)
{
    remote->calls++;
    return config_add_backend(remote->config, target, sorter, definition);
}

char *remote_remove(struct remote *remote, const char *target)
{
    remote->calls++;
    return config_remove_backend(remote->config, target);
}

const char *remote_config_path(const struct remote *remote)
{
    return remote->path;
}

char *remote_reload(struct remote *remote, struct config *config, FILE *messages, bool *applied)
{
    *applied = !remote->refuses_reload;
    config_free(remote->refuses_reload ? config : remote->config);
    if (remote->refuses_reload)
        return must_format("a port is taken");
    remote->config = config;
    fputs("reloaded\n", messages);
    return NULL;
}

void remote_set_subscribed(struct remote *remote, bool subscribed)
{
    remote->subscribed = subscribed;
}
