/*
 * What control/ needs from the daemon, which fills in this table. Every call is made on the control
 * thread, with `context` as its first argument. Parsing and rendering stay on that thread, and the
 * main thread runs only short jobs for it, so no client can stall the scheduler.
 *
 * A function that returns `char *` returns NULL, or a message that the caller frees; nothing has
 * then changed.
 */
#pragma once

#include <jansson.h>

#include "base/instance.h"
#include "core/view.h"

struct control_ops {
    void *context;
    const struct instance *instance;
    const char *config_path; /* NULL without a file; it lasts as long as the process */

    /* These four never wait for the main thread. Only calls in this table change `config`. */
    const struct config *(*config)(void *context);
    bool (*is_stalled)(void *context);
    bool (*is_draining)(void *context);
    /* Without subscribers, only the events that go to the log are recorded. */
    void (*set_subscribed)(void *context, bool subscribed);

    char *(*view)(void *context, const char *service_or_null, struct view *view);
    /* With `kill`, resets both ends of the connections that it lists. */
    char *(*connections)(void *context, const struct connection_filter *filter, bool kill,
                         struct connection_page *page);

    char *(*set)(void *context, const char *target, const char *key, const char *value);
    /*
     * A drained backend takes no new connections; a drained service, or conductor, closes its
     * listening ports. Without `drain`, the target is enabled again.
     */
    char *(*drain)(void *context, const char *target, bool drain);
    /* The arguments are those of config_add_backend(). */
    char *(*add)(void *context, const char *target, bool sorter, const char *definition);
    char *(*remove)(void *context, const char *target);
    /*
     * Takes ownership of `config`, and writes any warnings to `messages`. Unlike the others, it
     * may return a message although it has `*applied` the configuration.
     */
    char *(*reload)(void *context, struct config *config, FILE *messages, bool *applied);

    char *(*fleet_describe)(void *context, const char *service_or_null, json_t *reply);
    /* These two set `*awaited` if the change goes to etcd. Poll fleet_result() with it. */
    char *(*fleet_set)(void *context, const char *target, const char *key, const char *value,
                       uint64_t *awaited);
    /* Sets `*alive` if it fails because the member still has its lease. */
    char *(*fleet_forget)(void *context, const char *member, bool *alive, uint64_t *awaited);
    /* Zeroes `*awaited` once the change has been made, or has failed. */
    char *(*fleet_result)(void *context, uint64_t *awaited);
};
