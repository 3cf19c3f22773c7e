#include "relay/spread.h"

#include <limits.h>
#include <sys/param.h>

#include "base/loop.h"

#define WINDOW_MS 40
/* Accepting, connecting and closing happen between turns, and take up to three times as long. */
#define CPU_PER_TURN_TIME 4
/* With so few, a second thread does not repay the cost of moving a relay. */
#define FEW_RELAYS 4
/* The workers' threshold with SpreadAbove 0%, or idle ones would keep trading relays. */
#define WORKERS_LEVEL_ABOVE 50
#define LIGHT_MS 1000
#define MORE_THAN_ANY_LOAD 1000

/* Returns true if a window has ended. */
static bool load_end_turn(struct load *load)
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

static unsigned load_percent(const struct load *load, uint64_t now)
{
    return now < load->valid_until ? load->percent : 0;
}

/* How many of its active relays a thread should give up to be level with a lighter one. */
static unsigned load_surplus(unsigned active, unsigned percent, unsigned lighter_percent)
{
    /* Small differences are noise. */
    if (lighter_percent * 4 >= percent * 3)
        return 0;
    /* Rounded so that a thread parts with one of two relays, but never with its only one. */
    return (unsigned)(((uint64_t)active * (percent - lighter_percent) + percent / 2) / percent / 2);
}

static unsigned main_percent(const struct workers *workers, uint64_t now)
{
    return workers->spread_above ? load_percent(&workers->main_loop.load, now) : MORE_THAN_ANY_LOAD;
}

static unsigned lightest_percent(const struct workers *workers, uint64_t now)
{
    unsigned count = workers->count;
    unsigned lightest = count < workers->most ? 0 : main_percent(workers, now);

    for (unsigned i = 0; i < count; i++)
        lightest = MIN(lightest, load_percent(&workers->at[i]->loop.load, now));
    return lightest;
}

/* Workers that have room take turns. Another is started only when none has. */
struct worker *spread_choose(struct workers *workers)
{
    uint64_t now = workers->main_loop.now;
    unsigned lightest = main_percent(workers, now);
    unsigned count = workers->count;
    struct worker *best = NULL;

    if (lightest < workers->spread_above)
        return NULL;
    for (unsigned i = 0; i < count; i++) {
        struct worker *worker = workers->at[workers->rotation++ % count];
        unsigned percent = load_percent(&worker->loop.load, now);

        if (percent < workers->spread_above)
            return worker;
        if (percent < lightest) {
            lightest = percent;
            best = worker;
        }
    }
    workers->rotation++;
    return count < workers->most ? workers_start_one(workers) : best;
}

bool spread_gives_one_up(struct io_loop *loop)
{
    if (!loop->surplus)
        return false;
    loop->surplus--;
    loop->given_up++;
    return true;
}

bool spread_main_offers(struct relays *relays, bool just_joined)
{
    struct workers *workers = relays->workers;

    return workers->most &&
           (!workers->spread_above || (just_joined && relays->count > FEW_RELAYS) ||
            spread_gives_one_up(&workers->main_loop));
}

bool spread_end_turn(const struct workers *workers, struct io_loop *loop)
{
    if (!load_end_turn(&loop->load))
        return false;

    unsigned threshold = workers->spread_above ?: WORKERS_LEVEL_ABOVE;
    unsigned percent = loop->load.percent;
    unsigned active = loop->load.active_before;

    /* The load is out of date if it includes many relays that have since been given up. */
    if (loop->given_up * 4 > active || percent < threshold)
        loop->surplus = 0;
    else
        loop->surplus = load_surplus(active, percent, lightest_percent(workers, loop->now));
    loop->given_up = 0;
    return true;
}

void spread_end_worker_turn(struct worker *worker)
{
    const struct workers *workers = worker->workers;
    struct io_loop *loop = &worker->loop;

    if (!spread_end_turn(workers, loop))
        return;
    /* Relays go back only with a wide margin, or the main thread would give them out again. */
    if ((loop->load.percent + main_percent(workers, loop->now)) * 2 >= workers->spread_above)
        worker->light_since = loop->now;
    else if (loop->now >= worker->light_since + LIGHT_MS)
        loop->surplus = UINT_MAX;
}
