/* The scheduler thread's event loop. */
#pragma once

#include "core/model.h"

/* Does all that can fail. Logs why and returns NULL if it does. */
struct main_loop *conductor_open_loop(struct conductor *conductor, int stop_signals);
/* Serves until the signalfd `stop_signals` is readable. */
void conductor_serve(struct main_loop *loop);
/* Runs the loop again after a stop, for the connections that remain. It ignores the signals. */
void conductor_serve_while(struct main_loop *loop, const bool *busy);
void conductor_close_loop(struct main_loop *loop);

/* Every event handler begins with this. */
void conductor_wake(struct conductor *conductor);
/* Handles the reports that are pending, serves waiters and sends what is queued. */
void conductor_catch_up(struct conductor *conductor);
bool conductor_has_descriptors(const struct conductor *conductor, unsigned count);

/* Rough costs, so that a small errand is never interrupted, however slow the machine. */
#define BACKEND_COST_US 2
#define SOCKET_COST_US 20

/*
 * A long errand calls this wherever all is in a state to serve, with the cost of what it has done
 * since. Every few milliseconds, the loop then gets a turn. Outside an errand it does nothing.
 */
void conductor_breathe(struct conductor *conductor, size_t cost_us);
