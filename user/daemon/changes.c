/* The calls of remote.h that change the configuration. The scheduler's thread makes each change. */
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
    struct remote *remote;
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
    struct journal *journal = &change->remote->journal;
    char *fault = journal_reserve(journal, change->was ? strlen(change->was) * 2 : 0);

    fault = fault ? fault : mailbox_call(&change->remote->mailbox, job, change);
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

char *remote_set(struct remote *remote, const char *target, const char *key, const char *value)
{
    AUTO_FREE char *was = config_value(remote->config, target, key);
    struct change change = {
        .remote = remote, .target = target, .key = key, .text = value, .was = was};
    char *fault = apply(&change, set_job);

    if (change.service && (fault = publish_access(remote->conductor, change.service))) {
        change.text = was;
        free(mailbox_call(&remote->mailbox, set_job, &change));
        journal_release(&remote->journal);
    }
    if (fault)
        return fault;

    AUTO_FREE char *now = config_value(remote->config, target, key);

    key = config_key_name(key);
    journal_add_set(&remote->journal, spelled(target), key, now, was);
    announce(&remote->conductor->event_queue, "set", spelled(target), "%s set to %s", key, now);
    return NULL;
}

static char *switch_listeners(struct conductor *conductor, struct service *service,
                              const struct change *change)
{
    json_t *drained = json_copy(change->remote->journal.drained);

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

static char *set_drained(struct remote *remote, const char *target, bool drain)
{
    char *fault = apply(
        &(struct change){.remote = remote, .target = spelled(target), .drain = drain}, drain_job);

    if (!fault)
        journal_save(&remote->journal);
    return fault;
}

char *remote_drain(struct remote *remote, const char *target)
{
    return set_drained(remote, target, true);
}

char *remote_enable(struct remote *remote, const char *target)
{
    return set_drained(remote, target, false);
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

char *remote_add(struct remote *remote, const char *target, bool sorter, const char *definition)
{
    char *fault = apply(
        &(struct change){.remote = remote, .target = target, .text = definition, .sorter = sorter},
        roster_job);

    if (!fault)
        journal_add_backend(&remote->journal, target, sorter, definition);
    return fault;
}

char *remote_remove(struct remote *remote, const char *target)
{
    char *fault = apply(&(struct change){.remote = remote, .target = target}, roster_job);

    if (!fault)
        journal_remove_backend(&remote->journal, target);
    return fault;
}

static char *reload_job(struct conductor *conductor, void *argument)
{
    struct change *change = argument;
    const json_t *drained = change->remote->journal.drained;
    char *fault = conductor->stopping ? must_format("the daemon is stopping")
                                      : reconfigure_prepare(conductor, change->config, drained);

    if (fault)
        return fault;
    fault = reconfigure_apply(conductor, change->config, drained, change->access);
    change->drained = reconfigure_drained(conductor);
    announce(&conductor->event_queue, "reload", "", "reloaded");
    return fault;
}

static char *try_reload(struct remote *remote, struct change *change)
{
    const struct config *config = change->config;
    struct access_plan access;
    /* With nothing drained, the journal is only removed. */
    char *fault =
        json_object_size(remote->journal.drained) ? journal_reserve(&remote->journal, 0) : NULL;

    if (fault)
        return fault;
    systemd_notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now() * 1000 + 999);
    fault = reconfigure_plan_access(remote->conductor, config->services, config->service_count,
                                    &access);
    change->access = &access;
    fault = fault ? fault : mailbox_call(&remote->mailbox, reload_job, change);
    change->access = NULL;
    access_plan_close(&access);
    systemd_notify("READY=1");
    return fault;
}

char *remote_reload(struct remote *remote, struct config *config, FILE *messages, bool *applied)
{
    struct change change = {.remote = remote, .config = config};
    /* As the file has it, since a restart would take the keys that a reload cannot. */
    AUTO_FREE char *text = last_good_text(remote->path, config);

    config_keep_fixed(remote->config, config, messages);

    char *fault = try_reload(remote, &change);

    *applied = remote->conductor->config == config;
    config_free(*applied ? remote->config : config);
    if (!*applied) {
        journal_release(&remote->journal);
        return fault;
    }
    remote->config = config;
    journal_yield_to(&remote->journal, config, messages);
    journal_set_drained(&remote->journal, change.drained);
    journal_save(&remote->journal);
    last_good_save(remote->conductor->instance, text);
    remote->config_error = NULL;
    systemd_notify("STATUS=");
    remote_prepare_views(remote);
    return fault;
}
