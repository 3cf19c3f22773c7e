/*
 * Which thread runs a relay. The main thread keeps them all until its load passes SpreadAbove. A
 * thread that is above that gives up relays, as they have events, until it is level with the
 * lightest.
 */
#pragma once

#include "relay/workers.h"

/* A worker for a joined relay that the main thread has, or NULL if it is to keep it. */
struct worker *spread_choose(struct workers *workers);
/* Whether the main thread should look for a worker for the relay that has just had an event. */
bool spread_main_offers(struct relays *relays, bool just_joined);
/* Whether the loop gives up the relay that has just had an event. */
bool spread_gives_one_up(struct io_loop *loop);

/* At the end of a window, decides how many relays the loop gives up, and returns true. */
bool spread_end_turn(const struct workers *workers, struct io_loop *loop);
/* The same for a worker, which gives up all of them once the main thread has room. */
void spread_end_worker_turn(struct worker *worker);
