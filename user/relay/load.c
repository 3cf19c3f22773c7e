#include "relay/load.h"

#include <sys/param.h>

#include "base/loop.h"

#define WINDOW_MS 40
/* Accepting, connecting and closing happen between turns, and take up to three times as long. */
#define CPU_PER_TURN_TIME 4

uint64_t load_begin_turn(struct load *load)
{
    load->turn_began_us = clock_microseconds(CLOCK_MONOTONIC);
    return load->turn_began_us / 1000;
}

void load_count_relay(struct load *load, uint64_t *last_window)
{
    load->active += *last_window != load->window_began_us;
    *last_window = load->window_began_us;
}

bool load_end_turn(struct load *load)
{
    uint64_t now_us = clock_microseconds(CLOCK_MONOTONIC);
    uint64_t window_us = now_us - load->window_began_us;

    load->in_turns_us += now_us - load->turn_began_us;
    if (window_us < WINDOW_MS * 1000)
        return false;

    uint64_t cpu_us = clock_microseconds(CLOCK_THREAD_CPUTIME_ID);
    /* CPU time alone would count polling, and time in turns alone would count preemption. */
    uint64_t busy_us = MIN(cpu_us - load->cpu_us, load->in_turns_us * CPU_PER_TURN_TIME);

    load->percent = (unsigned)(busy_us * 100 / window_us);
    load->valid_until = now_us / 1000 + 3 * WINDOW_MS;
    load->window_began_us = now_us;
    load->cpu_us = cpu_us;
    load->active_before = load->active;
    load->in_turns_us = load->active = 0;
    return true;
}

unsigned load_percent(const struct load *load, uint64_t now)
{
    return now < load->valid_until ? load->percent : 0;
}

unsigned load_surplus(unsigned active, unsigned percent, unsigned lighter_percent)
{
    /* Small differences are noise. */
    if (lighter_percent * 4 >= percent * 3)
        return 0;
    /* Rounded so that a thread parts with one of two relays, but never with its only one. */
    return (unsigned)(((uint64_t)active * (percent - lighter_percent) + percent / 2) / percent / 2);
}
