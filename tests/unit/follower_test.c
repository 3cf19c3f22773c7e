/* The choice of a CPU to sleep on. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "sched/follower.h"

#define APART_NS 20000
#define NEAR_NS 8000

struct run {
    struct follower follower;
    uint64_t now;
    uint64_t waited_ns;
    unsigned followed;
};

/* A SYN each millisecond, which waits `near_ns` if the daemon is held on its CPU. */
static bool send_syns(struct run *run, unsigned count, uint32_t cpu, bool alone, uint32_t near_ns)
{
    while (count--) {
        bool near = run->follower.following && run->follower.cpu == cpu;
        uint32_t waited = near ? near_ns : APART_NS;

        run->followed += near;
        run->waited_ns += waited;
        follower_note(&run->follower, (struct follower_syn){cpu, waited, alone}, ++run->now);
    }
    return run->follower.following;
}

static void lone_syns_are_followed_from_cpu_to_cpu(void **)
{
    struct run run = {};

    assert_false(send_syns(&run, 10, 3, true, NEAR_NS));
    assert_true(send_syns(&run, 1000, 3, true, NEAR_NS));
    assert_true(send_syns(&run, 1, 5, true, NEAR_NS));
    assert_int_equal(run.follower.cpu, 3);
    assert_false(send_syns(&run, 4, 5, true, NEAR_NS));
    assert_true(send_syns(&run, 20, 5, true, NEAR_NS));
    assert_int_equal(run.follower.cpu, 5);
}

static void crowded_scattered_or_rare_syns_are_not(void **)
{
    struct run run = {};

    for (uint32_t i = 0; i < 1000; i++)
        send_syns(&run, 4, i % 2, true, NEAR_NS);
    for (uint32_t i = 0; i < 1000; i++)
        send_syns(&run, 1, 0, i % 5, NEAR_NS);
    for (uint32_t i = 0; i < 1000; i++) {
        run.now += FOLLOWER_QUIET_MS;
        send_syns(&run, 1, 0, true, NEAR_NS);
    }
    assert_int_equal(run.followed, 0);
    assert_true(send_syns(&run, 100, 0, true, NEAR_NS));
    assert_false(send_syns(&run, 4, 0, false, NEAR_NS));
}

static void a_busy_cpu_is_left_at_once_and_tried_ever_more_rarely(void **)
{
    const unsigned ten_minutes = 600000;
    struct run run = {};

    assert_true(send_syns(&run, 10000, 0, true, NEAR_NS));
    assert_false(send_syns(&run, 2, 0, true, 3000000));
    run = (struct run){};
    send_syns(&run, ten_minutes, 0, true, 3000000);
    assert_in_range(run.followed, 10, 16);
    assert_in_range(run.waited_ns / ten_minutes, APART_NS, APART_NS + APART_NS / 100);
    run.now += BACKOFF_MS_MOST;
    assert_true(send_syns(&run, 1000, 0, true, NEAR_NS));
    assert_int_equal(run.follower.backoff.length, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lone_syns_are_followed_from_cpu_to_cpu),
        cmocka_unit_test(crowded_scattered_or_rare_syns_are_not),
        cmocka_unit_test(a_busy_cpu_is_left_at_once_and_tried_ever_more_rarely)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
