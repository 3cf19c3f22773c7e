/*
 * Threads that move the bytes of joined relays for the main thread. Only the main thread opens or
 * closes a socket, changes a stage, calls the owner back, or chooses a worker.
 *
 *   main --give--> the worker's `incoming` --> the worker --> `returned` --collect--> main
 *
 * A worker returns a relay that has finished, is broken or has a change to report, or that it gives
 * up to shed load. Between give and collect the main thread may read a relay's descriptors, stage
 * and atomic fields; for anything else it recalls the relay first. A worker holds its own lock
 * whenever it touches a relay, for one event at a time. `queue_lock` guards the queues, and is
 * taken second.
 */
#pragma once

#include <pthread.h>

#include "relay/io_loop.h"

struct worker {
    struct io_loop loop;
    struct pump_supplies supplies;
    struct workers *workers;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_mutex_t turnstile; /* held by whoever is next, or a busy worker would never yield */
    int wake_fd;
    struct relay *incoming;
    uint64_t light_since;
    bool must_wake_main;

    /* Only the main thread uses these. */
    unsigned relay_count;
    bool needs_waking;
};

struct workers {
    struct io_loop main_loop;
    int main_wake_fd; /* open once there is a worker */
    pthread_mutex_t queue_lock;
    struct relay *returned;
    struct worker **at;
    atomic_uint count; /* that have been started; they run until the end */
    atomic_uint most;
    atomic_uint spread_above;
    atomic_bool stopping;

    /* Only the main thread uses these. */
    unsigned relay_count;
    unsigned rotation;
};

/* Returns NULL if it cannot, and then no more are tried. */
struct worker *workers_start_one(struct workers *workers);

/* Takes a joined relay that no I/O loop watches. The worker is woken by workers_wake(). */
void workers_give(struct worker *worker, struct relay *relay);
void workers_wake(struct workers *workers);
/* Returns a relay that has come back and that no I/O loop watches, or NULL. */
struct relay *workers_collect(struct workers *workers);
/* Once this returns, no worker touches the relay, and it waits to be collected. */
void workers_recall(struct relay *relay);
/* The same for one that is to be closed, and will not be collected. */
void workers_remove(struct relay *relay);
/* The same for one that the main thread is to run from now on. */
void workers_take_back(struct relay *relay);
