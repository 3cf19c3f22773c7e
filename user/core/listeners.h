/* The listening sockets. They change in two stages: binding, which may be undone, and the rest. */
#pragma once

#include <sys/param.h>

#include "base/name_set.h"
#include "core/service.h"
#include "datapath/gate.h"

struct listener {
    struct gate_socket socket;
    struct listeners *all;
    struct service *service;
    UT_hash_handle hh;
    struct event *event; /* NULL until this daemon accepts from it */
    struct timer resume;
    bool wanted;
};

struct listeners {
    struct services *services;
    struct relays *relays;
    struct listener *by_endpoint;
};

/* How far a change has got. It begins zeroed. */
struct listener_update {
    size_t service;
    size_t listen;
    bool committing;

    struct listener *next_to_close;
    uint8_t numbers_used[SOCKETS_MAX / NBBY];
    uint32_t next_number;
    unsigned failures;
    char *fault; /* for the caller to free */
};

/*
 * These two are resumable: see `struct budget`. The first binds what `config` needs, except for the
 * conductor or services that are `drained`. After a fault, it has undone it all.
 */
bool listeners_bind(struct listeners *listeners, const struct config *config,
                    const struct name_set *drained, struct listener_update *update,
                    struct budget *budget);
/*
 * Makes the sockets what the services now need. Clients that a closing one has accepted stay. It
 * has a fault if another program has taken a port since it was bound.
 */
bool listeners_commit(struct listeners *listeners, struct listener_update *update,
                      struct budget *budget);

/* A socket that another daemon has opened and put the gate on. */
void listeners_inherit(struct listeners *listeners, struct gate_socket socket);
void listeners_set_backlog(const struct service *service);
void listeners_close(struct listeners *listeners);

/* The listener that a connection to this endpoint of the host would reach, or NULL. */
struct listener *listeners_find(const struct listeners *listeners, const struct endpoint *local);
struct listener *listeners_find_for(const struct listeners *listeners, const struct tuple *client);
struct listener *listeners_find_like(const struct listeners *listeners,
                                     const struct listen_config *listen);
