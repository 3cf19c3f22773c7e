/*
 * Threads that move the bytes of joined relays for the scheduler's thread, which is their home.
 * Only the home opens or closes a socket, changes a stage, tells news, or chooses a worker.
 *
 *   home --give--> the worker's inbox --> the worker --> `returned` --collect--> home
 *
 * A worker returns a relay that has finished, broken or news, or that it wants to be rid of.
 * Between give and collect the home may read a relay's descriptors, stage and atomic fields; for
 * anything else it recalls the relay first. A worker holds its own lock whenever it touches a
 * relay, for one event at a time, and `post` guards the queues. The worker's lock is taken first.
 */
#pragma once

#include <pthread.h>

#include "relay/carrier.h"

struct worker {
    struct carrier carrier;
    struct pump_supplies supplies;
    struct workers *workers;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_mutex_t turnstile; /* held by whoever is next, or a busy worker would never yield */
    int bell;
    struct relay *inbox;
    uint64_t calm_since;
    bool owes_home_a_ring;

    /* The home's own. */
    unsigned relay_count;
    bool is_owed_a_ring;
};

struct workers {
    struct carrier home;
    int home_bell; /* open once there is a worker */
    pthread_mutex_t post;
    struct relay *returned;
    struct worker **at;
    atomic_uint count; /* that have been started; they run until the end */
    atomic_uint most;
    atomic_uint spread_above;
    atomic_bool stopping;

    /* The home's own. */
    unsigned relay_count;
    unsigned rotation;
};

/* Returns NULL if it cannot, and then no more are tried. */
struct worker *workers_start_one(struct workers *workers);
/* Every relay must be closed by now. */
void workers_stop(struct workers *workers);

/* Takes a joined relay that no carrier watches. The worker is woken by workers_ring(). */
void workers_give(struct worker *worker, struct relay *relay);
void workers_ring(struct workers *workers);
/* Returns a relay that has come back and that no carrier watches, or NULL. */
struct relay *workers_collect(struct workers *workers);
/* Once this returns, no worker touches the relay, and it waits to be collected. */
void workers_recall(struct relay *relay);
/* The same for one that is to be closed, and will not be collected. */
void workers_remove(struct relay *relay);
/* The same for one that the home is to carry from now on. */
void workers_bring_home(struct relay *relay);
