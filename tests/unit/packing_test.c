/* Packed tickets keep all that they knew, and are unpacked on time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/memory.h"
#include "core/conductor.h"
#include "core/ticket.h"

#define TICKETS 3000
#define HOUR_MS 3600000ULL
/* An hour before 32 bits of milliseconds wrap, for the third time. */
#define START ((3ULL << 32) - HOUR_MS)

static const struct pool_size sizes[POOL_KINDS] = {{10, UNLIMITED, 100}, {1, 1, 1}};
static unsigned short seed[3] = {4, 5, 6};
static struct service services[2];
static struct sched_backend backends[3];
static struct port_pool pools[2];
static struct ticket copies[TICKETS];

static uint32_t below(uint32_t bound)
{
    return (uint32_t)jrand48(seed) % bound;
}

static int set_up(void **state)
{
    struct conductor *conductor = *state = must_calloc(1, sizeof(*conductor));

    conductor->loop.now = START;
    conductor->tickets.loop = services[0].loop = services[1].loop = &conductor->loop;
    services[0].tickets = services[1].tickets = &conductor->tickets;
    slabs_open(&conductor->tickets, sizes);
    return 0;
}

static int tear_down(void **state)
{
    AUTO_FREE struct conductor *conductor = *state;

    tickets_close(&conductor->tickets);
    assert_null(conductor->tickets.groups);
    assert_int_equal(conductor->loop.timers.count, 0);
    heap_free(&conductor->loop.timers);
    return 0;
}

static struct ticket *random_ticket(void)
{
    struct tuple client = {{{below(~0U), below(~0U), below(~0U), below(~0U)}},
                           address_from_ipv4(below(2)),
                           below(PORT_COUNT),
                           below(2),
                           IPPROTO_TCP};
    struct ticket *ticket = ticket_new(&services[below(2)], &client, below(~0U), false);

    ticket->sched = (struct sched_ticket){.director = &backends[below(2)],
                                          .sorter = below(2) ? &backends[2] : NULL,
                                          .arrived = below(2) ? below(~0U) : START,
                                          .state = TICKET_RUNNING};
    ticket->pool = &pools[below(2)];
    ticket->port = below(PORT_COUNT);
    ticket->hops.client = below(2);
    ticket->hops.backend = below(2);
    ticket->waited = below(HOUR_MS);
    ticket->probes = below(PROBES_MAX + 1);
    ticket->probed_at = (uint32_t)START - below(HOUR_MS);
    ticket->heavy = below(2);
    ticket->owns_port = true;
    ticket_resume(ticket, PHASE_FORWARDED, START + below(2 * HOUR_MS));
    return ticket;
}

static bool packs(struct conductor *conductor, uint32_t id)
{
    ticket_pack(&conductor->tickets, id);
    return slab_entry(&conductor->tickets, id)->group;
}

static void fill(struct conductor *conductor)
{
    for (int i = 0; i < TICKETS; i++) {
        copies[i] = *random_ticket();
        assert_int_equal(copies[i].id, i * POOL_KINDS);
        assert_true(packs(conductor, copies[i].id));
    }
}

static void compare_with_copy(struct ticket *ticket, void *visits)
{
    const struct ticket *copy = &copies[ticket->id / POOL_KINDS];

    assert_memory_equal(&ticket->client, &copy->client, sizeof(copy->client));
    assert_true(!copy->probes || ticket->probed_at == copy->probed_at);
    /* clang-format off */
#define SAME(field) assert_int_equal(ticket->field, copy->field)
    SAME(service); SAME(sched.director); SAME(sched.sorter); SAME(sched.arrived); SAME(sched.state);
    SAME(pool); SAME(port); SAME(hops.client); SAME(hops.backend);
    SAME(waited); SAME(probes);
    SAME(owns_port); SAME(linger_ms);
    SAME(heavy); SAME(generation); SAME(phase); SAME(timer.node.key); SAME(timer.fire);
    /* clang-format on */
    ++*(unsigned *)visits;
}

static void a_walk_sees_every_ticket_as_it_was_and_leaves_it_packed(void **state)
{
    struct conductor *conductor = *state;
    unsigned visits = 0;

    fill(conductor);
    tickets_walk(&conductor->tickets,
                 (struct ticket_walk){.visit = compare_with_copy, .context = &visits});
    assert_int_equal(visits, TICKETS);
    for (int i = 0; i < 2; i++)
        tickets_walk(&conductor->tickets, (struct ticket_walk){.visit = compare_with_copy,
                                                               .context = &visits,
                                                               .service = &services[i]});
    assert_int_equal(visits, 2 * TICKETS);
    assert_int_equal(conductor->tickets.allocated, 0);
    assert_true(ticket_exists(&conductor->tickets, copies[7].id, copies[7].generation));
    assert_null(ticket_find(&conductor->tickets, copies[7].id, copies[7].generation + 1));
    assert_int_equal(conductor->tickets.allocated, 0);
}

static void each_is_unpacked_at_its_own_time(void **state)
{
    struct conductor *conductor = *state;
    unsigned woken = 0;

    fill(conductor);
    while (conductor->loop.timers.count) {
        struct timer *timer = CONTAINER_OF(heap_first(&conductor->loop.timers), struct timer, node);

        if (timer->fire != copies[0].timer.fire) {
            conductor->loop.now = timer->node.key;
            timers_run(&conductor->loop, 1);
            continue;
        }

        struct ticket *ticket = CONTAINER_OF(timer, struct ticket, timer);

        assert_int_equal(conductor->loop.now, copies[ticket->id / POOL_KINDS].timer.node.key);
        ticket_set_timer(ticket, NEVER);
        woken++;
    }
    assert_int_equal(woken, TICKETS);
}

static void what_an_entry_cannot_hold_stays_unpacked(void **state)
{
    struct conductor *conductor = *state;
    struct ticket *patient = random_ticket();
    struct ticket *probed = random_ticket();
    struct ticket *handshake = random_ticket();
    struct ticket *distant = random_ticket();
    uint32_t distant_id = distant->id;

    patient->waited = 5 * HOUR_MS;
    assert_false(packs(conductor, patient->id));
    probed->probes = 1;
    ticket_set_timer(probed, START + 5 * HOUR_MS);
    assert_false(packs(conductor, probed->id));
    handshake->phase = PHASE_ANSWERED;
    assert_false(packs(conductor, handshake->id));
    distant->probes = 0;
    ticket_set_timer(distant, START + 1000 * HOUR_MS);
    assert_true(packs(conductor, distant_id));
    assert_in_range(ticket_at(&conductor->tickets, distant_id)->timer.node.key,
                    START + 100 * HOUR_MS, START + 1000 * HOUR_MS);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_walk_sees_every_ticket_as_it_was_and_leaves_it_packed),
        TEST(each_is_unpacked_at_its_own_time), TEST(what_an_entry_cannot_hold_stays_unpacked)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
