/* The share logic in a simulated fleet. PENSTOCK_SEED changes its chance. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/memory.h"
#include "fleet/division.h"
#include "fleet_world.h"

#define PROMPT_MS 2000
#define SAMPLE_MS 50

static unsigned first_seed;

static struct world *world_of(void **state, struct world settings)
{
    struct world *world = must_calloc(1, sizeof(*world));

    *world = settings;
    world->limit_count = MAX(settings.limit_count, 1);
    world->hold_ms = settings.hold_ms ? settings.hold_ms : 100;
    world->seed += first_seed;
    world_open(world);
    /* For all they know, the empty etcd has just lost its data. */
    world_run(world, MEMBER_TRUST_MS);
    *state = world;
    return world;
}

static int end_world(void **state)
{
    if (*state)
        world_close(*state);
    free(*state);
    *state = NULL;
    return 0;
}

static void load_all(struct world *world, uint32_t clients)
{
    for (size_t i = 0; i < world->gateway_count; i++)
        world_set_clients(world, &world->gateways[i], clients);
}

/* Returns the mean percentage of the first limit in use. */
static uint64_t run_measured(struct world *world, uint64_t milliseconds)
{
    uint64_t sum = 0;

    for (uint64_t done = 0; done < milliseconds; done += SAMPLE_MS) {
        world_run(world, SAMPLE_MS);
        sum += world->running[0];
    }
    return sum * SAMPLE_MS * 100 / milliseconds / world->limit;
}

static void report(struct world *world, const char *phase, uint64_t milliseconds)
{
    const struct sim_totals *totals = &world->totals;

    print_message("# %-28s %6" PRIu64 " ms %5" PRIu64 " txn/s %4" PRIu64 " conflicts/s %6" PRIu64
                  " events/s %5" PRIu64 " kB/s\n",
                  phase, milliseconds, totals->transactions * 1000 / milliseconds,
                  totals->conflicts * 1000 / milliseconds, totals->events * 1000 / milliseconds,
                  totals->bytes / milliseconds);
    world->totals = (struct sim_totals){};
}

static void targets_add_up_to_the_pool_and_meet_wants_evenly(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 8, .limit = 1});
    struct claim bids[8];

    for (int round = 0; round < 3000; round++) {
        struct division division = {bids, 1 + world_random(world, 8), world_random(world, 60),
                                    world_random(world, 2)};
        uint32_t total = 0;
        uint32_t most = 0;
        uint32_t least_of_the_wanting = UNLIMITED;

        for (size_t i = 0; i < division.count; i++)
            bids[i] = (struct claim){.peer = world->gateways[i].member.replica.self,
                                     .share = world_random(world, 2) * world_random(world, 20),
                                     .want = world_random(world, 2) * world_random(world, 30),
                                     .turn = world_random(world, 3)};
        for (size_t i = 0; i < division.count; i++) {
            struct claim own = bids[i];

            bids[i] = bids[0];
            bids[0] = own;

            uint32_t target = division_target(&division);

            total += target;
            most = MAX(most, target);
            if (target < own.want)
                least_of_the_wanting = MIN(least_of_the_wanting, target);
        }
        assert_int_equal(total, division.pool);
        assert_in_range(most, 0, least_of_the_wanting + 1ULL);
    }
}

static void a_hundred_gateways_follow_the_load(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 100, .limit = 1000});
    struct sim_gateway *first = &world->gateways[0];
    struct sim_gateway *last = &world->gateways[99];
    uint64_t took;

    world_run(world, 5000);
    report(world, "all start at once", MEMBER_TRUST_MS + 5000);
    world_run(world, 5000);
    assert_int_equal(world->totals.transactions, 0);
    report(world, "idle", 5000);

    world_set_clients(world, first, 2000);
    took = world_run_until(world, first, 900);
    report(world, "load comes to one", took);
    assert_in_range(took, 0, PROMPT_MS);
    world_run(world, 3000);
    world->totals = (struct sim_totals){};

    world_set_clients(world, first, 0);
    world_set_clients(world, last, 2000);
    took = world_run_until(world, last, 900);
    report(world, "it moves to another", took);
    assert_in_range(took, 0, PROMPT_MS);

    load_all(world, 20);
    world_run(world, 1000);
    took = 1000 + world_run_until(world, NULL, 900);
    report(world, "it spreads over all", took);
    world_run(world, 3000);
    world->totals = (struct sim_totals){};
    assert_in_range(run_measured(world, 5000), 90, 100);
    report(world, "even overload", 5000);

    uint64_t used = 0;

    for (int round = 0; round < 20; round++) {
        for (size_t i = 0; i < world->gateway_count; i++)
            world_set_clients(world, &world->gateways[i], 4 + world_random(world, 21));
        used += run_measured(world, 500);
    }
    report(world, "each load changes every 0.5 s", 10000);
    print_message("# in use meanwhile: %" PRIu64 "%%\n", used / 20);

    load_all(world, 0);
    world_set_clients(world, first, 2000);
    took = world_run_until(world, first, 900);
    report(world, "it gathers at one", took);
    assert_in_range(took, 0, PROMPT_MS);
}

static uint64_t longest_wait(const struct world *world)
{
    uint64_t longest = 0;

    for (size_t i = 0; i < world->gateway_count; i++)
        longest = MAX(longest, world->gateways[i].loads[0].longest_wait);
    return longest;
}

static void a_limit_below_the_number_of_gateways_starves_nobody(void **state)
{
    static const struct {
        size_t gateways;
        uint32_t limit;
        uint64_t bound;
    } cases[] = {{3, 1, PROMPT_MS}, {3, 2, PROMPT_MS}, {10, 4, PROMPT_MS}, {100, 10, 10000}};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct world *world = world_of(state, (struct world){.gateway_count = cases[i].gateways,
                                                             .limit = cases[i].limit,
                                                             .hold_ms = 50});
        AUTO_FREE char *phase =
            must_format("%zu take turns at %u", cases[i].gateways, cases[i].limit);

        world_run(world, 2000);
        load_all(world, 3);
        world->totals = (struct sim_totals){};

        uint64_t used = run_measured(world, 15000);

        report(world, phase, 15000);
        print_message("# longest wait %" PRIu64 " ms, %" PRIu64 "%% in use\n", longest_wait(world),
                      used);
        assert_in_range(longest_wait(world), 1, cases[i].bound);
        end_world(state);
    }
}

static void slots_that_fall_free_reach_a_member_without_any(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 3, .limit = 30});
    struct sim_gateway *gateways = world->gateways;

    world_set_clients(world, &gateways[0], 25);
    gateways[0].stuck = true;
    world_run_until(world, &gateways[0], 25);
    world_set_clients(world, &gateways[1], 40);
    world_run_until(world, &gateways[1], 5);
    world_set_clients(world, &gateways[2], 40);
    assert_in_range(world_run_until(world, &gateways[2], 1), 0, PROMPT_MS);
    assert_int_equal(gateways[0].loads[0].running, 25);
}

static void an_idle_member_keeps_a_sorter_slot_in_hand(void **state)
{
    struct world *world =
        world_of(state, (struct world){.gateway_count = 3, .limit = 20, .sorter = true});

    world_set_clients(world, &world->gateways[0], 50);
    assert_in_range(world_run_until(world, &world->gateways[0], 18), 0, PROMPT_MS);
    world_run(world, 3000);
    assert_int_equal(world->gateways[1].loads[0].cap, 1);
    assert_int_equal(world->gateways[2].loads[0].cap, 1);
}

static void a_lowered_limit_admits_none_until_there_is_room(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 3, .limit = 30});
    struct sim_gateway *gateways = world->gateways;

    load_all(world, 40);
    world_run(world, 3000);
    gateways[0].stuck = true;
    gateways[1].limit = 8;
    world_run(world, 500);

    uint64_t served = gateways[1].loads[0].served + gateways[2].loads[0].served;

    /* Losing etcd does not bring the old share back. */
    gateways[2].cut_off = true;
    world_run(world, 2000);
    assert_int_equal(gateways[1].loads[0].served + gateways[2].loads[0].served, served);
    assert_int_equal(world->running[0], 10);
    gateways[0].stuck = gateways[2].cut_off = false;
    world_run(world, 3000);
    assert_int_equal(world->running[0], 8);
}

static void a_silent_share_waits_for_its_member_or_the_operator(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 3, .limit = 30});
    struct sim_gateway *gateways = world->gateways;

    load_all(world, 40);
    world_run(world, 3000);
    world_kill(&gateways[0]);
    gateways[1].cut_off = true;
    assert_false(world_forget(world, &gateways[0]));
    world_run(world, 30000);
    assert_int_equal(gateways[1].loads[0].running, 10);
    assert_int_equal(gateways[2].loads[0].running, 10);
    assert_int_equal(gateways[2].loads[0].limit->own.stranded, 20);

    world_start(world, &gateways[0], "after a reboot");
    assert_in_range(world_run_until(world, &gateways[0], 10), 0, PROMPT_MS);
    world_kill(&gateways[0]);
    world_run(world, 2 * MEMBER_LEASE_MS);
    assert_true(world_forget(world, &gateways[0]));
    assert_in_range(world_run_until(world, &gateways[2], 20), 0, PROMPT_MS);
}

/* The operator was wrong, so the limit is passed; but no admission adds to that. */
static void connections_of_a_forgotten_member_count_when_it_returns(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 2, .limit = 10});
    struct sim_gateway *gateways = world->gateways;

    load_all(world, 40);
    world_run(world, 3000);
    gateways[0].stuck = true;
    world_kill(&gateways[0]);
    load_all(world, 0);
    world_run(world, 2 * MEMBER_LEASE_MS);
    assert_true(world_forget(world, &gateways[0]));
    world_run(world, 2000);
    assert_int_equal(gateways[1].loads[0].cap, 10);

    world_start(world, &gateways[0], gateways[0].name);
    world_run(world, 500);
    world_set_clients(world, &gateways[1], 40);
    world_run(world, 2000);
    assert_int_equal(gateways[1].loads[0].running, 5);
}

static void a_duplicate_does_not_take_the_name_of_a_member_that_is_cut_off(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 2, .limit = 10});
    struct sim_gateway *duplicate = &world->gateways[1];

    world_kill(duplicate);
    load_all(world, 40);
    world_run(world, 1000);
    memcpy(duplicate->name, world->gateways[0].name, sizeof(duplicate->name));
    world_start(world, duplicate, "another host");
    world_run(world, 4 * MEMBER_LEASE_MS);
    world->gateways[0].cut_off = true;
    world_run(world, 4 * MEMBER_LEASE_MS);
    assert_int_equal(duplicate->member.membership, MEMBERSHIP_CONTESTED);
    assert_int_equal(duplicate->loads[0].served, 0);

    world_kill(&world->gateways[0]);
    world_run(world, 3000);
    assert_true(world_forget(world, duplicate));
    assert_in_range(world_run_until(world, duplicate, 10), 0, MEMBER_TRUST_MS + PROMPT_MS);
}

static void disturb(struct world *world, struct sim_gateway *gateway)
{
    unsigned what = world_random(world, 16);
    bool is_empty = true;

    for (size_t i = 0; i < world->limit_count; i++)
        is_empty &= !gateway->loads[i].running;
    if (!gateway->up && what < 4 && is_empty)
        world_forget(world, gateway);
    else if (!gateway->up && what < 10)
        world_start(world, gateway, gateway->name);
    else if (what == 10)
        world_kill(gateway);
    else if (what < 4)
        gateway->cut_off = what == 0;
    else if (what < 6)
        gateway->stuck = what == 4;
    else
        gateway->loads[world_random(world, world->limit_count)].clients =
            world_random(world, 2) * world_random(world, 2 * world->limit);
}

static struct world *troubled_world(void **state, unsigned seed)
{
    return world_of(state, (struct world){.gateway_count = 2 + seed % 5,
                                          .limit_count = 2,
                                          .limit = 1 + seed * 7 % 40,
                                          .loss_percent = 15,
                                          .sorter = seed % 4 == 3,
                                          .seed = seed * 1000});
}

static void assert_recovers(struct world *world)
{
    world->loss_percent = 0;
    for (size_t i = 0; i < world->gateway_count; i++) {
        struct sim_gateway *gateway = &world->gateways[i];

        gateway->cut_off = gateway->stuck = false;
        if (!gateway->up)
            world_start(world, gateway, gateway->name);
    }
    load_all(world, 0);
    world_run(world, 12000);
    world_set_clients(world, &world->gateways[0], 100);
    assert_in_range(world_run_until(world, &world->gateways[0], howmany(world->limit * 9, 10)), 0,
                    PROMPT_MS);
}

static void no_fault_takes_the_fleet_past_a_limit_or_loses_a_slot(void **state)
{
    for (unsigned seed = 0; seed < 24; seed++) {
        struct world *world = troubled_world(state, seed);

        for (int round = 0; round < 500; round++) {
            disturb(world, &world->gateways[world_random(world, world->gateway_count)]);
            world_run(world, world_random(world, 400));
        }
        assert_recovers(world);
        end_world(state);
    }
}

/* The first has taken all 20 slots since the snapshot, which shows them with the second. */
static struct world *world_after_a_move(void **state, unsigned seed)
{
    struct world *world =
        world_of(state, (struct world){.gateway_count = 3, .limit = 20, .seed = seed});
    struct sim_gateway *gateways = world->gateways;

    world_set_clients(world, &gateways[1], 20);
    world_run_until(world, &gateways[1], 20);
    world_snapshot(world);
    world_set_clients(world, &gateways[1], 0);
    world_set_clients(world, &gateways[0], 20);
    world_run_until(world, &gateways[0], 20);
    gateways[0].stuck = true;
    load_all(world, 20);
    world_run(world, 1000);
    return world;
}

static void lose_data(struct world *world, unsigned how)
{
    if (how % 3)
        world_restore(world, how % 3 == 1 ? 0 : 1000000);
    else
        world_wipe(world);
}

static void replace_daemon(struct world *world, struct sim_gateway *gateway, unsigned how)
{
    AUTO_FREE char *token = must_format("%s", gateway->member.token);
    AUTO_FREE char *new_token = must_format("boot-%" PRIu64, world->now);

    if (how % 3 == 0) {
        world_take_over(world, gateway);
    } else if (how % 3 == 1) {
        world_kill(gateway);
        world_start(world, gateway, token);
    } else {
        world_power_off(world, gateway);
        world_start(world, gateway, new_token);
    }
}

static void daemons_that_start_after_a_loss_of_data_wait_for_the_others(void **state)
{
    for (unsigned seed = 0; seed < 27; seed++) {
        struct world *world = world_after_a_move(state, seed);

        lose_data(world, seed);
        replace_daemon(world, &world->gateways[1], seed / 3);
        replace_daemon(world, &world->gateways[2], seed / 9);
        world_run(world, 12000);
        assert_int_equal(world->gateways[0].loads[0].running, 20);
        world->gateways[0].stuck = false;
        assert_in_range(world_run_until(world, &world->gateways[1], 6), 0, PROMPT_MS);
        end_world(state);
    }
}

static void no_share_grows_while_a_member_is_missing_after_a_loss_of_data(void **state)
{
    for (unsigned seed = 0; seed < 12; seed++) {
        struct world *world = world_after_a_move(state, seed);
        struct sim_gateway *gateways = world->gateways;
        bool crashes = seed / 3 % 2;

        if (crashes)
            world_kill(&gateways[0]);
        gateways[0].cut_off = true;
        lose_data(world, seed);
        replace_daemon(world, &gateways[1], seed / 6);
        world_run(world, 20000);
        /* Now only etcd knows of it. */
        replace_daemon(world, &gateways[1], 2);
        replace_daemon(world, &gateways[2], 2);
        world_run(world, 20000);
        assert_int_equal(world->audit.called, 1);
        gateways[0].cut_off = gateways[0].stuck = false;
        if (crashes) {
            world_power_off(world, &gateways[0]);
            assert_true(world_forget(world, &gateways[0]));
        }
        assert_in_range(world_run_until(world, &gateways[1], crashes ? 10 : 6), 0,
                        MEMBER_TRUST_MS + PROMPT_MS);
        end_world(state);
    }
}

static void members_serve_on_through_a_loss_of_data(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 150, .limit = 300});

    load_all(world, 5);
    world_run(world, 15000);
    world_wipe(world);
    world->totals = (struct sim_totals){};
    assert_in_range(run_measured(world, 7000), 99, 100);
    report(world, "150 lose etcd's data", 7000);
    assert_int_equal(world->audit.called, 0);
}

static void a_limit_from_another_members_file_outlasts_a_loss_of_data(void **state)
{
    struct world *world = world_of(state, (struct world){.gateway_count = 2, .limit = 10});
    struct sim_gateway *gateways = world->gateways;

    gateways[1].limit = UNLIMITED;
    world_set_clients(world, &gateways[0], 10);
    world_run_until(world, &gateways[0], 10);
    gateways[0].cut_off = gateways[1].cut_off = true;
    world_run(world, 500);
    world_set_clients(world, &gateways[1], 40);
    world_take_over(world, &gateways[1]);
    member_go_offline(&gateways[1].member);
    world_run(world, 500);
    world_wipe(world);
    gateways[1].cut_off = false;
    world_run(world, 10000);
    assert_int_equal(gateways[1].loads[0].served, 0);
}

/*
 * A loss can be found only by a member that saw what was lost. So here one member is spared all but
 * takeovers, and has seen the last change before each loss.
 */
static void no_loss_of_data_takes_the_fleet_past_a_limit_or_loses_a_slot(void **state)
{
    for (unsigned seed = 0; seed < 24; seed++) {
        struct world *world = troubled_world(state, seed);
        struct sim_gateway *witness = &world->gateways[0];

        world_snapshot(world);
        for (int round = 0; round < 500; round++) {
            struct sim_gateway *gateway =
                &world->gateways[world_random(world, world->gateway_count)];
            unsigned what = world_random(world, 40);

            if (what == 0)
                world_snapshot(world);
            else if (what == 1 && member_is_current(&witness->member) &&
                     witness->member.history.grown == world->audit.grown &&
                     !witness->member.to_call && !world->requests)
                lose_data(world, world_random(world, 3));
            else if (what < 4 && gateway->up)
                replace_daemon(world, gateway, gateway == witness ? 0 : world_random(world, 2));
            else if (gateway != witness)
                disturb(world, gateway);
            else
                world_set_clients(world, gateway, world_random(world, 2 * world->limit));
            world_run(world, world_random(world, 400));
        }
        assert_recovers(world);
        end_world(state);
    }
}

static void ten_thousand_limits_fit_in_etcds_transactions(void **state)
{
    struct world *world =
        world_of(state, (struct world){.gateway_count = 2, .limit_count = 10000, .limit = 10});
    uint64_t start = world->now;

    world_set_clients(world, &world->gateways[1], 10);
    for (size_t i = 0; i < world->limit_count; i++)
        while (world->running[i] < 10) {
            assert_in_range(world->now - start, 0, 30000);
            world_run(world, 10);
        }
    assert_in_range(world->totals.largest, 100, TRANSACTION_SIZE);
    report(world, "2 start with 10,000 limits", world->now - start);
}

int main(void)
{
#define SIMULATED(test) cmocka_unit_test_teardown(test, end_world)
    const struct CMUnitTest tests[] = {
        SIMULATED(targets_add_up_to_the_pool_and_meet_wants_evenly),
        SIMULATED(a_hundred_gateways_follow_the_load),
        SIMULATED(a_limit_below_the_number_of_gateways_starves_nobody),
        SIMULATED(slots_that_fall_free_reach_a_member_without_any),
        SIMULATED(an_idle_member_keeps_a_sorter_slot_in_hand),
        SIMULATED(a_lowered_limit_admits_none_until_there_is_room),
        SIMULATED(a_silent_share_waits_for_its_member_or_the_operator),
        SIMULATED(connections_of_a_forgotten_member_count_when_it_returns),
        SIMULATED(a_duplicate_does_not_take_the_name_of_a_member_that_is_cut_off),
        SIMULATED(no_fault_takes_the_fleet_past_a_limit_or_loses_a_slot),
        SIMULATED(daemons_that_start_after_a_loss_of_data_wait_for_the_others),
        SIMULATED(no_share_grows_while_a_member_is_missing_after_a_loss_of_data),
        SIMULATED(members_serve_on_through_a_loss_of_data),
        SIMULATED(a_limit_from_another_members_file_outlasts_a_loss_of_data),
        SIMULATED(no_loss_of_data_takes_the_fleet_past_a_limit_or_loses_a_slot),
        SIMULATED(ten_thousand_limits_fit_in_etcds_transactions),
    };

    first_seed = (unsigned)strtoul(getenv("PENSTOCK_SEED") ?: "0", NULL, 10);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
