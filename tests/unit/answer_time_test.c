#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "sched/answer_time.h"

#define MINUTE 60000ULL

static void add_many(struct answer_times *times, int count, uint64_t time)
{
    while (count--)
        answer_times_add(times, time, MINUTE);
}

static void expects_nothing_at_first(void **)
{
    const struct answer_times times = {};

    assert_false(answer_times_known(&times));
    assert_int_equal(answer_times_expect(&times, 0), 0);
}

static void errs_upward_by_a_quarter_at_most(void **)
{
    for (uint64_t time = ANSWER_TIME_LEAST; time < 8 * MINUTE; time += time / 7) {
        struct answer_times times = {};

        answer_times_add(&times, time, 0);
        assert_true(answer_times_known(&times));
        assert_in_range(answer_times_expect(&times, 0), time + 1, time + time / 4);
        assert_int_equal(answer_times_expect(&times, 2 * time), 0);
    }
}

static void a_rare_slow_answer_counts_only_after_the_quick_ones_are_due(void **)
{
    struct answer_times times = {};

    add_many(&times, 1000, 1);
    add_many(&times, 3, 30000);
    assert_int_equal(answer_times_expect(&times, 0), ANSWER_TIME_LEAST);
    assert_in_range(answer_times_expect(&times, 100), 30000, 37500);
    add_many(&times, 100, 200);
    assert_in_range(answer_times_expect(&times, 100), 200, 250);
}

static void forgets_as_new_answers_come(void **)
{
    struct answer_times times = {};

    answer_times_add(&times, 5000, MINUTE);
    answer_times_add(&times, 1, 1000 * MINUTE);
    assert_in_range(answer_times_expect(&times, 100), 5000, 6250);
    for (uint64_t minute = 1000; minute <= 1030; minute++)
        answer_times_add(&times, 1, minute * MINUTE);
    assert_int_equal(answer_times_expect(&times, 100), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(expects_nothing_at_first),
        cmocka_unit_test(errs_upward_by_a_quarter_at_most),
        cmocka_unit_test(a_rare_slow_answer_counts_only_after_the_quick_ones_are_due),
        cmocka_unit_test(forgets_as_new_answers_come),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
