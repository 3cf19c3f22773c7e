/* The slabs of tickets, under seeded churn. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "core/slab.h"
#include "core/ticket.h"

#define HELD_MAX 500
#define STEPS 50000

static const struct pool_size sizes[POOL_KINDS] = {{10, UNLIMITED, 7}, {0, 1000, 16}};

static struct ticket *take(struct tickets *tickets, enum pool_kind kind)
{
    struct ticket *ticket = slab_take(tickets, kind);

    assert_int_equal(ticket->phase, PHASE_NEW);
    assert_int_equal(ticket->id % POOL_KINDS, kind);
    ticket->phase = PHASE_WAITING;
    return ticket;
}

static void give(struct tickets *tickets, struct ticket *ticket)
{
    slab_give(tickets, ticket);
    slab_free_ticket(tickets, ticket);
}

static void no_ticket_is_given_twice_or_freed_in_use(void **)
{
    struct ticket *held[HELD_MAX] = {};
    unsigned short seed[3] = {1, 2, 3};
    struct tickets tickets = {};

    slabs_open(&tickets, sizes);
    for (int step = 0; step < STEPS; step++) {
        struct ticket **slot = &held[nrand48(seed) % HELD_MAX];
        bool ebbing = step / 5000 % 2;

        if (*slot) {
            assert_ptr_equal(slab_entry(&tickets, (*slot)->id)->ticket, *slot);
            assert_true((*slot)->id < tickets.capacity);
            give(&tickets, *slot);
            *slot = NULL;
        } else if (!ebbing || nrand48(seed) % 20 == 0) {
            *slot = take(&tickets, nrand48(seed) % POOL_KINDS);
        }
        if (step % 100 == 0)
            slabs_shrink(&tickets);
    }
    for (int i = 0; i < HELD_MAX; i++)
        if (held[i])
            give(&tickets, held[i]);
    slabs_shrink(&tickets);
    assert_int_equal(tickets.count, 0);
    for (int kind = 0; kind < POOL_KINDS; kind++)
        assert_int_equal(tickets.slabs[kind].capacity, sizes[kind].least);
    slabs_close(&tickets);
}

static void it_grows_by_a_step_and_one_old_ticket_keeps_only_its_chunk(void **)
{
    struct ticket *held[HELD_MAX];
    struct tickets tickets = {};

    slabs_open(&tickets, sizes);
    for (uint32_t i = 0; i < HELD_MAX; i++) {
        held[i] = take(&tickets, POOL_TCP);
        assert_int_equal(tickets.slabs[POOL_TCP].capacity, i < 10 ? 10 : 17 + (i - 10) / 7 * 7);
    }
    for (int i = 0; i < HELD_MAX - 1; i++)
        give(&tickets, held[i]);
    slabs_shrink(&tickets);
    assert_int_equal(tickets.slabs[POOL_TCP].capacity, 17);
    give(&tickets, held[HELD_MAX - 1]);
    slabs_close(&tickets);
}

static void ids_from_another_daemon_are_kept_from_new_tickets(void **)
{
    struct tickets tickets = {};

    slabs_open(&tickets, sizes);
    slab_take_id(&tickets, 4)->phase = PHASE_WAITING;
    slab_take_id(&tickets, 200)->phase = PHASE_WAITING;
    slabs_relink(&tickets);
    for (int i = 0; i < HELD_MAX; i++)
        take(&tickets, POOL_TCP);
    assert_int_equal(tickets.count, HELD_MAX + 2);
    assert_true(tickets.slabs[POOL_TCP].capacity < HELD_MAX + 2 + sizes[POOL_TCP].step);
    for (uint32_t id = 0; id < tickets.capacity; id++)
        if (slab_entry(&tickets, id) && slab_entry(&tickets, id)->ticket)
            give(&tickets, slab_entry(&tickets, id)->ticket);
    assert_int_equal(tickets.count, 0);
    slabs_close(&tickets);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_ticket_is_given_twice_or_freed_in_use),
        cmocka_unit_test(it_grows_by_a_step_and_one_old_ticket_keeps_only_its_chunk),
        cmocka_unit_test(ids_from_another_daemon_are_kept_from_new_tickets)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
