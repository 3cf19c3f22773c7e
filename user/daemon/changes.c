/* The control_ops that change the configuration. The main thread makes each change. */
#include <inttypes.h>

#include "base/memory.h"
#include "base/systemd.h"
#include "core/backend_set.h"
#include "core/listeners.h"
#include "core/reserves.h"
#include "core/service.h"
#include "daemon/control_thread.h"
#include "daemon/last_good.h"
#include "daemon/reconfigure.h"

struct change {
    struct control_thread *control;
    const char *target;
    const char *key;
    const char *text; /* a value or a definition; NULL to remove the backend */
    const char *was;  /* the value that it replaces, or NULL */
    bool sorter;
    bool drain;
    struct config *config;
    const struct access_plan *access;
    json_t *drained;               /* out */
    const struct service *service; /* out: the one whose own key was set */
};

/* Targets ignore the case of this one word, and the journal needs one spelling. */
static const char *spelled(const char *target)
{
    return strcasecmp(target, "conductor") == 0 ? "conductor" : target;
}

/* After a success the caller records the change, in the room that is reserved here. */
static char *apply(struct change *change, mailbox_job *job)
{
    struct journal *journal = &change->control->journal;
    char *fault = journal_reserve(journal, change->was ? strlen(change->was) * 2 : 0);

    fault = fault ? fault : mailbox_call(&change->control->mailbox, job, change);
    if (change->drained)
        journal_set_drained(journal, change->drained);
    /* A drain can take effect and yet report a port that it could not open. */
    if (fault && change->drained)
        journal_save(journal);
    else if (fault)
        journal_release(journal);
    return fault;
}

static char *set_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    struct config_target changed;
    char *fault =
        config_set(conductor->config, change->target, change->key, change->text, &changed);

    if (fault)
        return fault;
    if (changed.service < 0) {
        WRITE_ONCE(conductor->state->places.max_connection, conductor->config->max_connection);
        relays_spread_above(&conductor->relays, conductor->config->spread_above);
        return NULL;
    }

    struct service *service = conductor->services[changed.service];

    if (changed.backend >= 0) {
        roster_update(service->backends[changed.backend]);
    } else {
        service_publish(service);
        listeners_set_backlog(service);
        reserves_publish(conductor);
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

char *changes_set(void *context, const char *target, const char *key, const char *value)
{
    struct control_thread *control = context;
    AUTO_FREE char *was = config_value(control->config, target, key);
    struct change change = {
        .control = control, .target = target, .key = key, .text = value, .was = was};
    char *fault = apply(&change, set_job);

    if (change.service && (fault = publish_access(control->conductor, change.service))) {
        change.text = was;
        free(mailbox_call(&control->mailbox, set_job, &change));
        journal_release(&control->journal);
    }
    if (fault)
        return fault;

    AUTO_FREE char *now = config_value(control->config, target, key);

    key = config_key_name(key);
    journal_add_set(&control->journal, spelled(target), key, now, was);
    announce(&control->conductor->event_queue, "set", spelled(target), "%s set to %s", key, now);
    return NULL;
}

static char *switch_listeners(struct conductor *conductor, struct service *service,
                              const struct change *change)
{
    json_t *drained = json_copy(change->control->journal.drained);

    if (change->drain)
        json_object_set_new(drained, change->target, json_true());
    else
        json_object_del(drained, change->target);

    char *fault = change->drain ? NULL : listeners_prepare(conductor, conductor->config, drained);

    json_decref(drained);
    if (fault)
        return fault;
    if (service)
        service->admin_state = change->drain ? ADMIN_DRAINING : ADMIN_ACTIVE;
    else
        conductor->draining = change->drain;
    return listeners_commit(conductor);
}

static char *drain_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    struct config_target found = {-1, -1};
    char *fault = conductor->stopping ? must_format("the daemon is stopping")
                                      : config_resolve(conductor->config, change->target, &found);

    if (fault)
        return fault;

    struct service *service = found.service < 0 ? NULL : conductor->services[found.service];

    if (service && found.backend >= 0) {
        service->backends[found.backend]->admin_state =
            change->drain ? ADMIN_DRAINING : ADMIN_ACTIVE;
        roster_update(service->backends[found.backend]);
    } else {
        fault = switch_listeners(conductor, service, change);
    }
    change->drained = reconfigure_drained(conductor);
    if (!fault) {
        announce(&conductor->event_queue, "drain", change->target,
                 change->drain ? "draining" : "enabled");
    }
    return fault;
}

static char *changes_drain(void *context, const char *target, bool drain)
{
    struct control_thread *control = context;
    char *fault = apply(
        &(struct change){.control = control, .target = spelled(target), .drain = drain}, drain_job);

    if (!fault)
        journal_save(&control->journal);
    return fault;
}

static char *roster_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    struct config *config = conductor->config;
    AUTO_FREE char *service =
        must_format("%.*s", (int)strcspn(change->target, "/"), change->target);
    struct config_target found;
    char *fault = change->text
                      ? config_add_backend(config, change->target, change->sorter, change->text)
                      : config_remove_backend(config, change->target);

    fault = fault ? fault : config_resolve(config, service, &found);
    if (fault)
        return fault;
    roster_configure(conductor->services[found.service], NULL);
    change->drained = reconfigure_drained(conductor);
    announce(&conductor->event_queue, "backends", change->target,
             change->text ? "added" : "removed");
    return NULL;
}

static char *changes_add(void *context, const char *target, bool sorter, const char *definition)
{
    struct control_thread *control = context;
    char *fault = apply(
        &(struct change){
            .control = control, .target = target, .text = definition, .sorter = sorter},
        roster_job);

    if (!fault)
        journal_add_backend(&control->journal, target, sorter, definition);
    return fault;
}

static char *changes_remove(void *context, const char *target)
{
    struct control_thread *control = context;
    char *fault = apply(&(struct change){.control = control, .target = target}, roster_job);

    if (!fault)
        journal_remove_backend(&control->journal, target);
    return fault;
}

static char *reload_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    const json_t *drained = change->control->journal.drained;
    char *fault = conductor->stopping ? must_format("the daemon is stopping")
                                      : reconfigure_prepare(conductor, change->config, drained);

    if (fault)
        return fault;
    fault = reconfigure_apply(conductor, change->config, drained, change->access);
    change->drained = reconfigure_drained(conductor);
    announce(&conductor->event_queue, "reload", "", "reloaded");
    return fault;
}

static char *try_reload(struct control_thread *control, struct change *change)
{
    const struct config *config = change->config;
    struct access_plan access;
    /* With nothing drained, the journal is only removed. */
    char *fault =
        json_object_size(control->journal.drained) ? journal_reserve(&control->journal, 0) : NULL;

    if (fault)
        return fault;
    systemd_notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now() * 1000 + 999);
    fault = reconfigure_plan_access(control->conductor, config->services, config->service_count,
                                    &access);
    change->access = &access;
    fault = fault ? fault : mailbox_call(&control->mailbox, reload_job, change);
    change->access = NULL;
    access_plan_close(&access);
    systemd_notify("READY=1");
    return fault;
}

static char *changes_reload(void *context, struct config *config, FILE *messages, bool *applied)
{
    struct control_thread *control = context;
    struct change change = {.control = control, .config = config};
    /* As the file has it, since a restart would take the keys that a reload cannot. */
    AUTO_FREE char *text = last_good_text(control->ops.config_path, config);

    config_keep_fixed(control->config, config, messages);

    char *fault = try_reload(control, &change);

    *applied = control->conductor->config == config;
    config_free(*applied ? control->config : config);
    if (!*applied) {
        journal_release(&control->journal);
        return fault;
    }
    control->config = config;
    journal_yield_to(&control->journal, config, messages);
    journal_set_drained(&control->journal, change.drained);
    journal_save(&control->journal);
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
