/* Which source port a SYN gets, and how it is put ahead of that port's last connection. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "datapath/port_pool.h"

#define SYNS 100000

/* The tests of RFC 6191 as Linux makes them, and of RFC 1122 for other stacks. */
static bool is_taken(const struct port_history *old, const struct syn_numbers *syn, unsigned flips,
                     bool needs_sequence)
{
    bool timed = old->timestamp && syn->has_timestamp;
    int32_t lead = (int32_t)(flipped(syn->timestamp, flips, FLIP_TIMESTAMP) - old->timestamp);
    bool later = serial_after(flipped(syn->isn, flips, FLIP_SEQUENCE), old->seq);

    return !(timed && lead < 0) && (later || (timed && lead > 0 && !needs_sequence));
}

static void every_syn_is_put_ahead(void **)
{
    static const uint32_t edges[] = {0, 1, TOP_BIT - 1, TOP_BIT, TOP_BIT + 1, UINT32_MAX};
    unsigned short seed[3] = {1, 2, 3};

    for (int i = 0; i < SYNS; i++) {
        struct port_pool pool = {.needs_sequence = i % 7 == 0};
        struct port_history old = {jrand48(seed), i % 3 ? jrand48(seed) : 0, true};
        struct syn_numbers syn = {jrand48(seed), jrand48(seed), i % 5 != 0};

        if (i % 11 < 6)
            syn.timestamp = old.timestamp + edges[i % 11];
        assert_true(is_taken(&old, &syn, port_flips(&pool, &old, &syn), pool.needs_sequence));
    }
}

static void fresh_ports_go_before_freed_ones(void **)
{
    static struct port_supply supply = {
        .claimed = {2000, 2001, 2002}, .claimed_count = 3, .exhausted = true};
    const struct syn_numbers syn = {};
    struct port_pools pools = {.supply = &supply};
    struct port_pool *pool = port_pool_get(&pools, (struct tuple){.remote_port = 1});

    supply.usable[2000] = supply.usable[2001] = supply.usable[2002] = true;
    port_pool_adopt(pool, 2001);
    assert_int_equal(port_pool_take(pool, &syn, 0).port, 2000);
    port_pool_give(pool, 2000, (struct port_history){7, 0, true}, 0);
    assert_int_equal(port_pool_take(pool, &syn, 1).port, 2002);

    struct port_grant early = port_pool_take(pool, &syn, 2);

    assert_true(early.port == 2000 && early.reused && early.history.seq == 7);
    assert_int_equal(port_pool_take(pool, &syn, 3).port, 0);
    port_pool_give(pool, 2001, (struct port_history){7, 0, true}, 3);

    struct port_grant expired = port_pool_take(pool, &syn, 3 + TIME_WAIT_MS);

    assert_true(expired.port == 2001 && !expired.reused && !expired.history.in_time_wait);
    port_pools_free(&pools, true, 0);
}

static void a_pool_goes_with_its_last_user_and_its_successor_trusts_no_port(void **)
{
    static struct port_supply supply = {
        .claimed = {2000, 2001}, .claimed_count = 2, .usable = {[2000] = true, true}};
    const struct tuple back = {.remote_port = 1};
    const struct syn_numbers syn = {};
    const uint64_t now = 10ULL * TIME_WAIT_MS;
    struct port_pools pools = {.supply = &supply};
    struct port_pool *pool = port_pool_get(&pools, back);

    assert_false(port_pool_take(pool, &syn, now).reused);
    port_pool_give(pool, 2000, (struct port_history){}, now);
    port_pool_put(port_pool_get(&pools, back));
    port_pools_free(&pools, false, now);
    assert_ptr_equal(pools.by_key, pool);
    port_pool_put(pool);
    port_pools_free(&pools, false, now);
    assert_null(pools.by_key);
    pool = port_pool_get(&pools, back);
    assert_true(port_pool_take(pool, &syn, now + 1).reused);
    assert_false(port_pool_take(pool, &syn, now + TIME_WAIT_MS).reused);
    port_pools_free(&pools, true, now);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_syn_is_put_ahead),
        cmocka_unit_test(a_pool_goes_with_its_last_user_and_its_successor_trusts_no_port),
        cmocka_unit_test(fresh_ports_go_before_freed_ones)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
