/*
 * The conductor as the control thread sees it. Parsing and rendering happen on that thread, and the
 * scheduler's is borrowed only for short jobs, so no client can stall it. A function that returns
 * `char *` returns NULL, or a message that the caller frees; nothing has then changed.
 */
#pragma once

#include "base/instance.h"
#include "core/view.h"

struct remote;

const struct instance *remote_instance(const struct remote *remote);
/* The running configuration. Only this thread's own calls change it. */
const struct config *remote_config(const struct remote *remote);

/* These two never wait for the scheduler. */
bool remote_is_stalled(const struct remote *remote);
bool remote_is_draining(const struct remote *remote);

char *remote_view(struct remote *remote, const char *service_or_null, struct view *view);
/* With `kill`, resets both ends of the connections that it lists. */
char *remote_connections(struct remote *remote, const struct connection_filter *filter, bool kill,
                         struct connection_page *page);

char *remote_set(struct remote *remote, const char *target, const char *key, const char *value);
/* A backend takes no new connections; a service, or the conductor, gives up its listening ports. */
char *remote_drain(struct remote *remote, const char *target);
char *remote_enable(struct remote *remote, const char *target);
/* The arguments are those of config_add_backend(). */
char *remote_add(struct remote *remote, const char *target, bool sorter, const char *definition);
char *remote_remove(struct remote *remote, const char *target);

/* These four are in user/fleet. A change that goes to etcd sets `*awaited`, for the last. */
char *remote_fleet_describe(struct remote *remote, const char *service_or_null, json_t *reply);
char *remote_fleet_set(struct remote *remote, const char *target, const char *key,
                       const char *value, uint64_t *awaited);
/* `*alive` is set if the member's lease is what stands in the way. */
char *remote_fleet_forget(struct remote *remote, const char *member, bool *alive,
                          uint64_t *awaited);
/* Zeroes `*awaited` once the change has been made, or has failed. */
char *remote_fleet_result(struct remote *remote, uint64_t *awaited);

/* The daemon's file, or NULL if it has none. The text lasts as long as the process. */
const char *remote_config_path(const struct remote *remote);
/*
 * Applies it and takes it over, or frees it. Writes a line to `messages` for each thing of note.
 * This one alone may return a message and yet have `*applied` it.
 */
char *remote_reload(struct remote *remote, struct config *config, FILE *messages, bool *applied);

/* While nobody subscribes, only the happenings that are for the log are made. */
void remote_set_subscribed(struct remote *remote, bool subscribed);
