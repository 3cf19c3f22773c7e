/* The choice of mode, against loads that answer to it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "sched/wait_mode.h"

static const struct span thresholds = {20000, 100000};

struct load {
    uint64_t rate[MODE_POLL + 1]; /* that the clients reach under each mode */
    unsigned cpu_percent;
    unsigned lull_percent;
};

struct run {
    struct wait_mode state;
    uint64_t now;
    enum mode pinned;
    unsigned changes;
    unsigned windows_in[MODE_POLL + 1];
};

static struct load steady(uint64_t rate)
{
    return (struct load){{rate, rate, rate, rate}, 100, 0};
}

static enum mode apply(struct run *run, struct load load, unsigned windows)
{
    const uint64_t length = WAIT_WINDOW_MS * 1000ULL;

    while (windows--) {
        enum mode before = run->state.mode;

        run->now += WAIT_WINDOW_MS;
        run->windows_in[before]++;
        wait_mode_review(&run->state, run->pinned, thresholds,
                         (struct wait_window){length, load.rate[before] * WAIT_WINDOW_MS / 1000,
                                              length * load.cpu_percent / 100,
                                              length * load.lull_percent / 100},
                         run->now);
        run->changes += before != MODE_AUTO && run->state.mode != before;
    }
    return run->state.mode;
}

static void the_mode_follows_the_load_up_and_down(void **)
{
    struct run run = {};

    assert_int_equal(apply(&run, steady(19000), 20), MODE_SLEEP);
    assert_int_equal(apply(&run, steady(30000), 20), MODE_BATCH);
    assert_int_equal(apply(&run, steady(150000), 20), MODE_POLL);
    assert_int_equal(apply(&run, steady(50000), 20), MODE_BATCH);
    assert_int_equal(apply(&run, steady(0), 1), MODE_SLEEP);
    assert_int_equal(run.changes, 4);
}

static void a_load_near_a_threshold_or_a_spike_changes_nothing(void **)
{
    struct run run = {};

    apply(&run, steady(100), 5);
    apply(&run, steady(500000), 1);
    assert_int_equal(apply(&run, steady(100), 20), MODE_SLEEP);
    assert_int_equal(run.changes, 0);
    apply(&run, steady(21000), 20);
    for (int i = 0; i < 50; i++)
        apply(&run, steady(i % 2 ? 23000 : 16000), 5);
    assert_int_equal(run.changes, 1);
}

static void a_mode_that_does_not_pay_is_tried_ever_more_rarely(void **)
{
    const struct {
        struct load load;
        enum mode shunned;
    } cases[] = {
        {{{0, 40000, 25000, 0}, 100, 0}, MODE_BATCH},
        {{{0, 200000, 200000, 150000}, 100, 0}, MODE_POLL},
        {{{0, 200000, 200000, 200000}, 60, 0}, MODE_POLL},
        {{{0, 200000, 200000, 200000}, 100, 70}, MODE_POLL},
    };

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        struct run run = {};

        apply(&run, cases[i].load, 3000);
        assert_in_range(run.windows_in[cases[i].shunned], 5, 30);
        assert_int_equal(apply(&run, steady(cases[i].load.rate[MODE_SLEEP]), 700),
                         cases[i].shunned);
    }
}

static void a_pinned_mode_stays_until_it_is_let_go(void **)
{
    struct run run = {.pinned = MODE_POLL};

    assert_int_equal(apply(&run, steady(0), 20), MODE_POLL);
    run.pinned = MODE_SLEEP;
    assert_int_equal(apply(&run, steady(500000), 20), MODE_SLEEP);
    run.pinned = MODE_AUTO;
    assert_int_equal(apply(&run, steady(500000), 20), MODE_POLL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_mode_follows_the_load_up_and_down),
        cmocka_unit_test(a_load_near_a_threshold_or_a_spike_changes_nothing),
        cmocka_unit_test(a_mode_that_does_not_pay_is_tried_ever_more_rarely),
        cmocka_unit_test(a_pinned_mode_stays_until_it_is_let_go)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
