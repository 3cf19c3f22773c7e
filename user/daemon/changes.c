/* The control_ops that change the configuration. The main thread makes each change. */
#include <inttypes.h>

#include "base/memory.h"
#include "base/systemd.h"
#include "core/backend_set.h"
#include "daemon/control_thread.h"
#include "daemon/last_good.h"
#include "daemon/reconfigure.h"

struct change {
    struct control_thread *control;
    const char *target;
    const char *key;
    const char *text; /* a value or a definition; NULL to remove the backend */
    bool sorter;
    bool drain;
    struct reconfiguration steps; /* of a reload; a drain uses only its `listeners` */
    bool took_effect; /* out: a drain may do so, and yet report a port that it could not open */
    const struct service *service; /* out: the one whose own key was set */
};

/* Targets ignore the case of this one word, and the overrides need one spelling. */
static const char *spelled(const char *target)
{
    return strcasecmp(target, "conductor") == 0 ? "conductor" : target;
}

/* Runs the job if there is room to store what it does, and stores `record` if it took effect. */
static char *apply(struct change *change, mailbox_job *job, struct override record)
{
    struct overrides *overrides = &change->control->overrides;
    char *fault = overrides_reserve_record(overrides, 0)
                      ?: mailbox_call(&change->control->mailbox, job, change);

    if (!fault || change->took_effect)
        overrides_record(overrides, record);
    else
        overrides_release(overrides);
    return fault;
}

static char *set_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    struct config_target changed;
    char *fault =
        config_set(conductor->services.config, change->target, change->key, change->text, &changed);

    if (fault)
        return fault;
    if (changed.service < 0) {
        reconfigure_conductor(conductor);
        return NULL;
    }

    struct service *service = conductor->services.configured[changed.service];

    if (changed.backend >= 0) {
        backend_set_update(service, changed.backend);
    } else {
        service_publish(service);
        listeners_set_backlog(service);
        services_publish_reserves(&conductor->services);
        change->service = service;
    }
    return NULL;
}

/* Only a job changes an active service's configuration or frees it, so this thread may look. */
static char *publish_access(struct conductor *conductor, const struct service *service)
{
    struct access_plan plan;
    char *fault = reconfigure_plan_access(conductor, service->config, 1, &plan);

    access_plan_apply(&plan, 0, service->state);
    access_plan_close(&plan);
    return fault;
}

static char *changes_set(void *context, const char *target, const char *key, const char *value)
{
    struct control_thread *control = context;
    AUTO_FREE char *was = config_value(control->config, target, key);
    struct change change = {.control = control, .target = target, .key = key, .text = value};
    char *fault = overrides_reserve_record(&control->overrides, was ? strlen(was) : 0)
                      ?: mailbox_call(&control->mailbox, set_job, &change);

    if (change.service && (fault = publish_access(control->conductor, change.service))) {
        change.text = was;
        free(mailbox_call(&control->mailbox, set_job, &change));
    }
    if (fault) {
        overrides_release(&control->overrides);
        return fault;
    }

    AUTO_FREE char *now = config_value(control->config, target, key);

    key = config_key_name(key);
    overrides_record(&control->overrides,
                     (struct override){OVERRIDE_SET, spelled(target), key, now, was, false});
    announce(&control->conductor->events, "set", spelled(target), "%s set to %s", key, now);
    return NULL;
}

/* Resumable. */
static char *switch_listeners(struct conductor *conductor, struct service *service,
                              struct change *change)
{
    struct name_set *drained = &change->control->overrides.drained;
    struct listener_update *update = &change->steps.listeners;
    struct budget *budget = STEP_BUDGET;

    if (!change->took_effect && !change->drain) {
        bool was_drained = name_set_has(drained, change->target);

        /* The set changes for good only once the ports are bound and the change is recorded. */
        name_set_put(drained, change->target, false);

        bool bound = listeners_bind(&conductor->listeners, conductor->services.config, drained,
                                    update, budget);

        name_set_put(drained, change->target, was_drained);
        if (!bound || update->fault)
            return bound ? update->fault : job_unfinished;
    }
    if (service)
        service->admin_state = change->drain ? ADMIN_DRAINING : ADMIN_ACTIVE;
    else
        conductor->services.draining = change->drain;
    change->took_effect = true;
    return listeners_commit(&conductor->listeners, update, budget) ? update->fault : job_unfinished;
}

static char *drain_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    struct config_target found = {-1, -1};
    char *fault = conductor->services.stopping
                      ? must_format("the daemon is stopping")
                      : config_resolve(conductor->services.config, change->target, &found);

    if (fault)
        return fault;

    struct service *service =
        found.service < 0 ? NULL : conductor->services.configured[found.service];

    if (service && found.backend >= 0) {
        service->backends[found.backend]->admin_state =
            change->drain ? ADMIN_DRAINING : ADMIN_ACTIVE;
        backend_set_update(service, found.backend);
    } else {
        fault = switch_listeners(conductor, service, change);
    }
    if (!fault) {
        announce(&conductor->events, "drain", change->target,
                 change->drain ? "draining" : "enabled");
    }
    return fault;
}

static char *changes_drain(void *context, const char *target, bool drain)
{
    target = spelled(target);
    return apply(&(struct change){.control = context, .target = target, .drain = drain}, drain_job,
                 (struct override){drain ? OVERRIDE_DRAIN : OVERRIDE_ENABLE, .target = target});
}

static char *backend_set_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    struct config *config = conductor->services.config;
    struct config_target found;
    char *fault = change->text ? config_add_backend(config, change->target, change->sorter,
                                                    change->text, &found)
                               : config_remove_backend(config, change->target, &found);

    if (fault)
        return fault;
    if (change->text)
        backend_set_add(conductor->services.configured[found.service], found.backend);
    else
        backend_set_configure(conductor->services.configured[found.service], NULL);
    announce(&conductor->events, "backends", change->target, change->text ? "added" : "removed");
    return NULL;
}

static char *changes_add(void *context, const char *target, bool sorter, const char *definition)
{
    return apply(
        &(struct change){
            .control = context, .target = target, .text = definition, .sorter = sorter},
        backend_set_job,
        (struct override){OVERRIDE_ADD, target, .value = definition, .sorter = sorter});
}

static char *changes_remove(void *context, const char *target)
{
    return apply(&(struct change){.control = context, .target = target}, backend_set_job,
                 (struct override){OVERRIDE_REMOVE, .target = target});
}

static char *reload_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    struct reconfiguration *steps = &change->steps;
    struct budget *budget = STEP_BUDGET;

    if (conductor->services.stopping)
        return must_format("the daemon is stopping");
    if (!reconfigure_prepare(conductor, steps, budget))
        return job_unfinished;
    if (steps->listeners.fault)
        return steps->listeners.fault;
    if (!reconfigure_apply(conductor, steps, budget))
        return job_unfinished;
    reconfigure_drained(&conductor->services, &change->control->overrides.drained);
    announce(&conductor->events, "reload", "", "reloaded");
    return steps->listeners.fault;
}

static char *try_reload(struct control_thread *control, struct change *change)
{
    const struct config *config = change->steps.config;
    struct access_plan access;
    /* With nothing drained, the file of overrides is only removed. */
    char *fault =
        control->overrides.drained.first ? overrides_reserve_snapshot(&control->overrides) : NULL;

    if (fault)
        return fault;
    systemd_notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now() * 1000 + 999);
    fault = reconfigure_plan_access(control->conductor, config->services, config->service_count,
                                    &access);
    change->steps.access = &access;
    fault = fault ?: mailbox_call(&control->mailbox, reload_job, change);
    change->steps.access = NULL;
    access_plan_close(&access);
    systemd_notify("READY=1");
    return fault;
}

static char *changes_reload(void *context, struct config *config, FILE *messages, bool *applied)
{
    struct control_thread *control = context;
    struct change change = {.control = control,
                            .steps = {.config = config, .drained = &control->overrides.drained}};
    /* As the file has it, since a restart would take the keys that a reload cannot. */
    AUTO_FREE char *text = last_good_text(control->ops.config_path, config);

    config_keep_fixed(control->config, config, messages);

    char *fault = try_reload(control, &change);

    *applied = control->conductor->services.config == config;
    config_free(*applied ? control->config : config);
    if (!*applied) {
        overrides_release(&control->overrides);
        return fault;
    }
    control->config = config;
    overrides_forget(&control->overrides, config, messages);
    overrides_save(&control->overrides);
    last_good_save(control->conductor->instance, text);
    control->config_error = NULL;
    systemd_notify("STATUS=");
    queries_prepare_views(control);
    return fault;
}

void changes_fill_ops(struct control_ops *ops)
{
    ops->set = changes_set;
    ops->drain = changes_drain;
    ops->add = changes_add;
    ops->remove = changes_remove;
    ops->reload = changes_reload;
}
