/* The tuner against a simulated backend whose best rate is known. `--table` prints the figures. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "simulated_backend.h"

#define SETTLE_SECONDS 30
#define NEAR_BEST 0.9

static const char *const shape_names[] = {"sharp", "soft", "thrashing"};
static const uint32_t knees[] = {5, 12, 20, 27, 40};
static struct simulation sim;

/* Over the half minute that follows `settle` seconds. */
static double share_of_best(unsigned settle)
{
    simulate(&sim, settle);
    return simulate(&sim, 30) / best_rate(&sim.workload);
}

static void assert_near_best(unsigned settle)
{
    const struct workload *workload = &sim.workload;
    double share = share_of_best(settle);

    if (share < NEAR_BEST)
        fail_msg("%s knee %u, %g ms%s: %.2f of the best at %.0f s, with limits %u to %u",
                 shape_names[workload->shape], workload->knee, workload->service_ms,
                 workload->exponential ? " exponential" : "", share, sim.now / 1000, sim.lowest,
                 sim.highest);
}

static void follows_shifts(struct workload workload, unsigned settle)
{
    for (size_t i = 0; i < ARRAY_SIZE(knees); i++) {
        workload.knee = knees[i];
        simulation_start(&sim, workload, 1, i);
        assert_near_best(settle);
        sim.workload.knee *= 3;
        assert_near_best(settle);
        sim.workload.knee /= 3;
        assert_near_best(settle);
    }
}

static void settles_within_30_seconds_and_follows_shifts(void **)
{
    static const struct workload workloads[] = {
        {SHARP, .service_ms = 20},
        {SHARP, .service_ms = 500},
        {SHARP, .service_ms = 20, .exponential = true},
        {SOFT, .service_ms = 20},
        {SOFT, .service_ms = 100},
        {THRASHING, .service_ms = 20},
        {THRASHING, .service_ms = 100},
        {THRASHING, .service_ms = 2, .exponential = true},
        {THRASHING, .service_ms = 20, .exponential = true},
    };

    for (size_t i = 0; i < ARRAY_SIZE(workloads); i++)
        follows_shifts(workloads[i], SETTLE_SECONDS);
}

static void takes_longer_when_completions_are_rare(void **)
{
    follows_shifts((struct workload){THRASHING, .service_ms = 500}, 60);
    follows_shifts((struct workload){SHARP, .service_ms = 100, .exponential = true}, 60);
    simulation_start(&sim, (struct workload){THRASHING, 20, 500, .exponential = true}, 1, 1);
    simulate(&sim, 120);
    assert_true(simulate(&sim, 600) > NEAR_BEST * best_rate(&sim.workload));
}

static void settle_at_20(struct workload workload)
{
    workload.knee = 20;
    workload.service_ms = 50;
    simulation_start(&sim, workload, 2, 1);
    simulate(&sim, 60);
    assert_in_range(sim.tuner.settled, 18, 40);
}

static void does_not_drift_up_a_plateau(void **)
{
    settle_at_20((struct workload){.shape = SHARP, .exponential = true});
    for (int minute = 0; minute < 30; minute++) {
        simulate(&sim, 60);
        assert_in_range(sim.tuner.settled, 17, 80);
    }
}

static void backs_off_while_all_fail_and_recovers(void **)
{
    settle_at_20((struct workload){.shape = THRASHING});
    sim.workload.fails = true;
    simulate(&sim, 10);
    simulate(&sim, 300);
    assert_int_equal(sim.highest, 2);
    sim.workload.fails = false;
    assert_near_best(SETTLE_SECONDS);
}

static void hang(bool answers)
{
    sim.workload.service_ms = 1e9;
    sim.workload.timeout_ms = 1000;
    sim.workload.timeout_answers = answers;
    for (uint32_t i = 0; i < sim.running; i++)
        sim.jobs[i].deadline = sim.now + sim.workload.timeout_ms;
}

static void backs_off_while_all_time_out_unanswered(void **)
{
    settle_at_20((struct workload){.shape = THRASHING});
    hang(false);
    simulate(&sim, 60);
    simulate(&sim, 300);
    assert_int_equal(sim.highest, 2);
}

static void does_not_climb_on_timeouts_that_are_answered(void **)
{
    for (unsigned moment = 1; moment <= 20; moment++) {
        settle_at_20((struct workload){.shape = THRASHING});
        simulate(&sim, moment);
        hang(true);
        simulate(&sim, 60);
        assert_in_range(sim.highest, 2, 45);
        simulate(&sim, 600);
        assert_in_range(sim.highest, 2, 25);
        sim.workload.service_ms = 50;
        assert_near_best(SETTLE_SECONDS);
    }
}

static void escapes_timeouts_that_its_own_limit_causes(void **)
{
    settle_at_20((struct workload){THRASHING, .timeout_ms = 200, .timeout_answers = true});
    sim.workload.knee = 3;
    assert_near_best(SETTLE_SECONDS);
}

static void stays_under_a_backend_that_refuses_the_excess(void **)
{
    simulation_start(&sim, (struct workload){SHARP, 100, 50, .refuses_past = 20}, 1, 1);
    simulate(&sim, SETTLE_SECONDS);
    for (int second = 0; second < 300; second++) {
        simulate(&sim, 1);
        assert_in_range(sim.tuner.settled, 18, 20);
    }
}

static void holds_still_without_demand(void **)
{
    settle_at_20((struct workload){.shape = THRASHING});
    sim.workload.clients = 3;
    simulate(&sim, 5);
    simulate(&sim, 600);
    assert_int_equal(sim.lowest, sim.highest);
    assert_in_range(sim.tuner.limit, 18, 23);
}

static void rises_only_until_nobody_waits(void **)
{
    simulation_start(&sim, (struct workload){SHARP, 100, 50, .clients = 10}, 1, 1);
    simulate(&sim, SETTLE_SECONDS);
    simulate(&sim, 600);
    assert_int_equal(sim.lowest, sim.highest);
    assert_in_range(sim.tuner.limit, 10, 20);
}

static void ends_a_trial_when_the_traffic_stops(void **)
{
    settle_at_20((struct workload){.shape = THRASHING});
    for (int i = 0; i < 100000 && sim.tuner.limit == sim.tuner.settled; i++) {
        fill_slots(&sim);
        advance(&sim);
    }

    uint32_t settled = sim.tuner.settled;

    assert_int_not_equal(sim.tuner.limit, settled);
    tuner_tick(&sim.tuner, (uint64_t)sim.now + 3000);
    assert_int_equal(sim.tuner.limit, settled);
}

static void holds_still_for_long_lived_connections(void **)
{
    for (uint32_t least = 1; least <= 100; least *= 10) {
        simulation_start(&sim, (struct workload){SHARP, 200, 60000, .exponential = least > 1},
                         least, 1);
        simulate(&sim, 7200);
        assert_int_equal(sim.highest, least);
    }
}

static void keeps_to_a_range_that_changes(void **)
{
    static const uint32_t ranges[][3] = {{2, 10, 10}, {30, 40, 30}, {7, 7, 7}};

    settle_at_20((struct workload){.shape = THRASHING});
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
        tuner_set_range(&sim.tuner, ranges[i][0], ranges[i][1], (uint64_t)sim.now);
        simulate(&sim, 60);
        assert_in_range(sim.lowest, ranges[i][0], ranges[i][1]);
        assert_in_range(sim.highest, ranges[i][0], ranges[i][1]);
        assert_int_equal(sim.tuner.settled, ranges[i][2]);
    }
}

/* The mean and the worst of 10 runs: after the start, a tripled knee, and its return. */
static void print_cell(struct workload workload)
{
    const size_t runs = 2 * ARRAY_SIZE(knees);
    double sum = 0;
    double worst = 1;

    for (size_t run = 0; run < runs; run++) {
        workload.knee = knees[run % ARRAY_SIZE(knees)];
        simulation_start(&sim, workload, 1, 100 + run);
        for (int phase = 0; phase < 3; phase++) {
            double share = share_of_best(SETTLE_SECONDS);

            sum += share / 3;
            worst = MIN(worst, share);
            sim.workload.knee = workload.knee * (phase == 0 ? 3 : 1);
        }
    }
    printf(" %.0f%% (%.0f%%) |", 100 * sum / runs, 100 * worst);
}

static void print_table(void)
{
    static const double times[] = {2, 20, 100, 500};

    puts("| Knee | Durations | 2 ms | 20 ms | 100 ms | 500 ms |\n|---|---|---|---|---|---|");
    for (unsigned row = 0; row < 2 * ARRAY_SIZE(shape_names); row++) {
        printf("| %s | %s |", shape_names[row / 2], row % 2 ? "exponential" : "fixed");
        for (size_t i = 0; i < ARRAY_SIZE(times); i++)
            print_cell((struct workload){row / 2, .service_ms = times[i], .exponential = row % 2});
        puts("");
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settles_within_30_seconds_and_follows_shifts),
        cmocka_unit_test(takes_longer_when_completions_are_rare),
        cmocka_unit_test(does_not_drift_up_a_plateau),
        cmocka_unit_test(backs_off_while_all_fail_and_recovers),
        cmocka_unit_test(backs_off_while_all_time_out_unanswered),
        cmocka_unit_test(does_not_climb_on_timeouts_that_are_answered),
        cmocka_unit_test(escapes_timeouts_that_its_own_limit_causes),
        cmocka_unit_test(stays_under_a_backend_that_refuses_the_excess),
        cmocka_unit_test(holds_still_without_demand),
        cmocka_unit_test(rises_only_until_nobody_waits),
        cmocka_unit_test(ends_a_trial_when_the_traffic_stops),
        cmocka_unit_test(holds_still_for_long_lived_connections),
        cmocka_unit_test(keeps_to_a_range_that_changes),
    };

    if (argc > 1 && strcmp(argv[1], "--table") == 0) {
        print_table();
        return 0;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
