/* How busy a thread is with relays, measured by itself over short windows and read by any. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct load {
    atomic_uint percent;          /* of a CPU, in the last window */
    _Atomic uint64_t valid_until; /* a thread that sleeps publishes nothing */

    uint64_t window_began_us; /* it also names the window */
    uint64_t turn_began_us;
    uint64_t in_turns_us;
    uint64_t cpu_us;
    unsigned active;        /* relays that have had an event in this window */
    unsigned active_before; /* and in the last */
};

/* Returns the time, as clock_now() does. */
uint64_t load_begin_turn(struct load *load);
/* `last_window` belongs to the relay, which is counted once in a window. */
void load_count_relay(struct load *load, uint64_t *last_window);
/* Returns true if a window has ended. */
bool load_end_turn(struct load *load);

unsigned load_percent(const struct load *load, uint64_t now);
/* How many of its active relays a thread should give up to be level with a lighter one. */
unsigned load_surplus(unsigned active, unsigned percent, unsigned lighter_percent);
