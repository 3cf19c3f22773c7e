/* The listening sockets. They change in two steps: binding, which may be undone, and the rest. */
#pragma once

#include "base/name_set.h"
#include "core/model.h"

/* A socket that another daemon has opened and put the gate on. */
void listeners_inherit(struct conductor *conductor, const struct endpoint *endpoint, int fd,
                       struct listener_state state);

/*
 * Binds what `config` needs and is not bound yet, except for the conductor or services that are
 * in `drained`. Returns NULL, or a message after undoing it all.
 */
char *listeners_prepare(struct conductor *conductor, const struct config *config,
                        const struct name_set *drained);
void listeners_abandon(struct conductor *conductor);
/*
 * Makes the sockets what the services now need. Clients that a closing one has accepted stay.
 * Returns NULL, or a message if another program has taken a port since it was bound.
 */
char *listeners_commit(struct conductor *conductor);
void listeners_set_backlog(const struct service *service);
/* Closes every socket without more ado. */
void listeners_close(struct conductor *conductor);

/* The listener that a connection to this endpoint of the host would reach, or NULL. */
struct listener *listeners_find(const struct conductor *conductor, const struct endpoint *local);
struct listener *listeners_find_for(const struct conductor *conductor, const struct tuple *client);
struct listener *listeners_find_like(const struct conductor *conductor,
                                     const struct listen_config *listen);
