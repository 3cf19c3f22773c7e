/* What the model leaves out: weights, the other ways to balance, and fair shares. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/hash.h"
#include "sched/scheduler.h"

#define BACKENDS 5
#define CLIENTS 5000
#define TICKETS 16

struct rig {
    struct sched_service service;
    struct sched_backend backends[BACKENDS];
    struct sched_ticket tickets[TICKETS];
};

static void set_terms(struct rig *rig, int backend, uint32_t limit, uint32_t weight,
                      uint32_t percent)
{
    group_set_terms(&rig->backends[backend], (struct sched_terms){.limit = limit,
                                                                  .weight = weight,
                                                                  .percent = percent,
                                                                  .position = backend,
                                                                  .out = !weight});
}

static int set_up(void **state)
{
    struct rig *rig = *state = test_calloc(1, sizeof(*rig));

    sched_init(&rig->service);
    for (int i = 0; i < BACKENDS; i++)
        group_add(&rig->service.directors, &rig->backends[i], hash_bytes(&i, sizeof(i)));
    return 0;
}

static int tear_down(void **state)
{
    sched_free(&((struct rig *)*state)->service);
    test_free(*state);
    return 0;
}

static int take(struct rig *rig, uint64_t client)
{
    struct sched_backend *backend = group_take(&rig->service.directors, hash_mix(client), false, 0);

    return backend ? (int)(backend - rig->backends) : -1;
}

static int visit(struct rig *rig, uint64_t client)
{
    int backend = take(rig, client);

    assert_in_range(backend, 0, BACKENDS - 1);
    group_add_running(&rig->backends[backend], -1);
    return backend;
}

static void weights_and_agents_share_out_light_load(void **state)
{
    const enum balance balances[] = {BALANCE_LEAST_LOAD, BALANCE_ROUND_ROBIN};
    struct rig *rig = *state;

    set_terms(rig, 0, 10, 1, 100);
    set_terms(rig, 1, 10, 3, 100);
    set_terms(rig, 2, 10, 4, 25);
    for (int i = 0; i < 2; i++) {
        int visits[BACKENDS] = {};

        group_set_balance(&rig->service.directors, balances[i]);
        for (int n = 0; n < 500; n++)
            visits[visit(rig, 0)]++;
        assert_in_range(visits[0], 99, 101);
        assert_in_range(visits[1], 299, 301);
        assert_in_range(visits[2], 99, 101);
    }
}

static void least_load_fills_by_weight_up_to_the_limits(void **state)
{
    struct rig *rig = *state;

    set_terms(rig, 0, 30, 1, 100);
    set_terms(rig, 1, 30, 2, 100);
    for (int n = 0; n < 30; n++)
        take(rig, 0);
    assert_int_equal(rig->backends[0].running, 10);
    for (int n = 0; n < 30; n++)
        assert_int_not_equal(take(rig, 0), -1);
    assert_int_equal(take(rig, 0), -1);
}

static void first_fills_in_order(void **state)
{
    struct rig *rig = *state;

    group_set_balance(&rig->service.directors, BALANCE_FIRST);
    for (int i = 0; i < 3; i++)
        set_terms(rig, i, 2, 1, 100);
    for (int n = 0; n < 5; n++)
        assert_int_equal(take(rig, 0), n / 2);
    group_add_running(&rig->backends[0], -1);
    assert_int_equal(take(rig, 0), 0);
}

static void source_moves_only_the_clients_of_a_full_or_removed_backend(void **state)
{
    struct rig *rig = *state;
    int home[CLIENTS];
    int shares[BACKENDS] = {};

    group_set_balance(&rig->service.directors, BALANCE_SOURCE);
    for (int i = 0; i < BACKENDS; i++)
        set_terms(rig, i, 1, 1, 100);
    for (int client = 0; client < CLIENTS; client++)
        shares[home[client] = visit(rig, client)]++;
    for (int i = 0; i < BACKENDS; i++)
        assert_in_range(shares[i], 750, 1250);
    group_add_running(&rig->backends[0], +1);
    set_terms(rig, 1, 1, 0, 100);
    for (int client = 0; client < CLIENTS; client++) {
        int now = visit(rig, client);

        assert_in_range(now, 2, BACKENDS - 1);
        assert_int_equal(now, home[client] < 2 ? visit(rig, client) : home[client]);
    }
}

static void join(struct rig *rig, int ticket, uint64_t client)
{
    sched_number(&rig->service, &rig->tickets[ticket], 0);
    rig->tickets[ticket].client = client;
    assert_int_equal(sched_admit(&rig->service, &rig->tickets[ticket], false, 0), ADMITTED);
}

static uint64_t serve_one(struct rig *rig)
{
    struct sched_ticket *ticket = sched_next(&rig->service, 0);

    assert_non_null(ticket);
    sched_release(&rig->service, ticket);
    return ticket->client;
}

static void fair_share_takes_turns_and_starves_no_backlog(void **state)
{
    struct rig *rig = *state;
    const char arrivals[] = "aaaaaabbc";
    const char expected[] = "abcaba";
    int backlog_served = 0;

    rig->service.queue.fair = true;
    set_terms(rig, 0, 1, 1, 100);
    for (int i = 0; arrivals[i]; i++)
        join(rig, i, arrivals[i]);
    for (int i = 0; expected[i]; i++)
        assert_int_equal(serve_one(rig), expected[i]);
    for (int newcomer = 0; newcomer < 6; newcomer++) {
        join(rig, 10 + newcomer, newcomer);
        backlog_served += serve_one(rig) == 'a';
    }
    assert_int_equal(backlog_served, 3);
}

int main(void)
{
#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        RIGGED(weights_and_agents_share_out_light_load),
        RIGGED(least_load_fills_by_weight_up_to_the_limits),
        RIGGED(first_fills_in_order),
        RIGGED(source_moves_only_the_clients_of_a_full_or_removed_backend),
        RIGGED(fair_share_takes_turns_and_starves_no_backlog),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
