/* The scheduler against a model that keeps nothing but flat arrays and searches them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>

#include <cmocka.h>

#include "base/memory.h"
#include "sched/scheduler.h"

#define DIRECTORS 4
#define SORTERS 2
#define BACKENDS (DIRECTORS + SORTERS)
#define TICKETS 40
#define SEEDS 300
#define EVENTS_PER_SEED 2000
#define AGING_MS 400
#define NONE (-1)

struct model_backend {
    uint32_t limit;
    uint64_t last_pick;
    uint64_t backoff_until;
    uint64_t rest_order;
    enum tier tier;
    bool out;
    bool has_check;
    bool paused;
    bool failing;
};

struct model_ticket {
    enum ticket_state state;
    bool ready;
    uint64_t order;
    int director;
    int sorter;
    unsigned failures;
    unsigned level;
    uint64_t arrived;
};

struct world {
    struct sched_service service;
    struct sched_backend backends[BACKENDS];
    struct sched_ticket tickets[TICKETS];
    struct model_backend model_backends[BACKENDS];
    struct model_ticket model_tickets[TICKETS];
    uint64_t now;
    uint64_t steps;
    unsigned seed;
};

struct group {
    int first;
    int end;
};

static const struct group directors = {0, DIRECTORS};
static const struct group sorters = {DIRECTORS, BACKENDS};
static unsigned outcomes[REFUSAL_COUNT + 1];

static unsigned roll(struct world *world, unsigned sides)
{
    return (unsigned)rand_r(&world->seed) / 7 % sides;
}

static uint32_t roll_limit(struct world *world)
{
    return roll(world, 12) ? roll(world, 5) : UNLIMITED;
}

static uint64_t running_on(const struct world *world, int backend)
{
    uint64_t running = 0;

    for (int i = 0; i < TICKETS; i++)
        running += world->model_tickets[i].director == backend ||
                   world->model_tickets[i].sorter == backend;
    return running;
}

static bool any_sound_before(const struct world *world, struct group group, enum tier tier)
{
    for (int i = group.first; i < group.end; i++) {
        const struct model_backend *model = &world->model_backends[i];

        if (model->tier < tier && !model->out && (!model->failing || model->has_check))
            return true;
    }
    return false;
}

static uint64_t room_on(const struct world *world, struct group group, int backend, bool may_spill,
                        bool after_pauses)
{
    const struct model_backend *model = &world->model_backends[backend];
    uint64_t running = running_on(world, backend);
    bool stands_by =
        any_sound_before(world, group, model->tier) && !(model->tier == TIER_SPILL && may_spill);
    bool held_back = model->paused ? !after_pauses : model->backoff_until != 0;

    return stands_by || model->out || held_back || running >= model->limit ? 0
                                                                           : model->limit - running;
}

static uint64_t room_in(const struct world *world, struct group group, bool may_spill,
                        bool after_pauses)
{
    uint64_t total = group.first ? UNLIMITED : world->service.directors.total_limit;
    uint64_t running = 0;
    uint64_t room = 0;

    for (int i = group.first; i < group.end; i++) {
        room += room_on(world, group, i, may_spill, after_pauses);
        running += running_on(world, i);
    }
    return total == UNLIMITED ? room : running >= total ? 0 : MIN(room, total - running);
}

static unsigned usable_in(const struct world *world, struct group group, bool awake, bool healthy)
{
    unsigned count = 0;

    for (int i = group.first; i < group.end; i++) {
        const struct model_backend *model = &world->model_backends[i];
        bool closed = model->tier == TIER_BACKUP && any_sound_before(world, group, TIER_BACKUP);

        count += model->limit && !model->out && !((awake || healthy) && closed) &&
                 !(awake && model->backoff_until) && !(healthy && model->failing);
    }
    return count;
}

static unsigned tickets_in(const struct world *world, enum ticket_state state)
{
    unsigned count = 0;

    for (int i = 0; i < TICKETS; i++)
        count += world->model_tickets[i].state == state;
    return count;
}

static void model_rest(struct world *world, int backend)
{
    world->model_backends[backend].backoff_until = world->now + SCHED_BACKOFF_MS;
    world->model_backends[backend].rest_order = ++world->steps;
}

static void model_wake(struct world *world, struct group group)
{
    for (;;) {
        struct model_backend *longest = NULL;

        for (int i = group.first; i < group.end; i++) {
            struct model_backend *model = &world->model_backends[i];

            if (model->backoff_until && (!longest || model->rest_order < longest->rest_order))
                longest = model;
        }
        if (!longest ||
            (longest->backoff_until > world->now && usable_in(world, group, true, false)))
            return;
        longest->backoff_until = 0;
    }
}

static bool model_prefers(const struct world *world, int a, int b)
{
    const struct model_backend *models = world->model_backends;
    uint64_t load_a = running_on(world, a) * models[b].limit;
    uint64_t load_b = running_on(world, b) * models[a].limit;

    if (models[a].tier != models[b].tier)
        return models[a].tier < models[b].tier;
    return load_a != load_b ? load_a < load_b : models[a].last_pick < models[b].last_pick;
}

static int model_pick(struct world *world, struct group group, bool may_spill)
{
    int best = NONE;

    model_wake(world, group);
    for (int i = group.first; i < group.end; i++)
        if (room_on(world, group, i, may_spill, false) &&
            (best == NONE || model_prefers(world, i, best)))
            best = i;
    if (!room_in(world, group, may_spill, false))
        return NONE;
    world->model_backends[best].last_pick = ++world->steps;
    if (world->model_backends[best].failing && usable_in(world, group, false, true))
        model_rest(world, best);
    return best;
}

static void model_idle(struct model_ticket *ticket)
{
    ticket->state = TICKET_IDLE;
    ticket->director = ticket->sorter = NONE;
}

static void arrive(struct world *world, int index)
{
    struct model_ticket *ticket = &world->model_tickets[index];
    bool heavy = roll(world, 4) == 0;
    unsigned level = roll(world, 2) ? 0 : roll(world, 3);
    enum refusal expected = ADMITTED;

    model_wake(world, directors);
    model_wake(world, sorters);
    if (heavy && !room_in(world, sorters, false, false))
        expected = REFUSAL_SORTERS_FULL;
    else if (tickets_in(world, TICKET_WAITING) >=
             room_in(world, directors, !world->service.spill_after, true) +
                 world->service.max_queue)
        expected = REFUSAL_QUEUE_FULL;
    else
        *ticket = (struct model_ticket){TICKET_WAITING,
                                        true,
                                        ++world->steps,
                                        NONE,
                                        heavy ? model_pick(world, sorters, false) : NONE,
                                        0,
                                        level,
                                        world->now};
    sched_number(&world->service, &world->tickets[index], world->now);
    world->tickets[index].level = level;
    assert_int_equal(sched_admit(&world->service, &world->tickets[index], heavy, world->now),
                     expected);
    outcomes[expected]++;
}

static void fail_connect(struct world *world, int index)
{
    struct model_ticket *ticket = &world->model_tickets[index];
    int sorter = ticket->sorter;
    int backend = sorter != NONE && roll(world, 2) ? sorter : ticket->director;
    struct group group = backend == sorter ? sorters : directors;

    world->model_backends[backend].failing = true;
    model_rest(world, backend);
    model_idle(ticket);

    bool patient = roll(world, 3) == 0;
    bool again = ++ticket->failures < usable_in(world, group, false, false) || patient ||
                 usable_in(world, group, false, true);

    if (again && backend == sorter) {
        sorter = model_pick(world, sorters, false);
        again = sorter != NONE;
    }
    if (again) {
        ticket->state = TICKET_WAITING;
        ticket->ready = true;
        ticket->sorter = sorter;
    }
    assert_int_equal(sched_fail(&world->service, &world->tickets[index], &world->backends[backend],
                                patient, world->now),
                     again);
    outcomes[REFUSAL_BACKEND_FAILED] += !again;
}

static void change_ticket(struct world *world, int index)
{
    struct model_ticket *ticket = &world->model_tickets[index];
    unsigned choice = roll(world, 10);

    if (ticket->state == TICKET_IDLE) {
        arrive(world, index);
    } else if (ticket->state == TICKET_WAITING && choice < 7) {
        ticket->ready = !ticket->ready;
        sched_set_ready(&world->service, &world->tickets[index], ticket->ready);
    } else if (ticket->state == TICKET_RUNNING && choice < 2) {
        fail_connect(world, index);
    } else if (ticket->state == TICKET_RUNNING && choice < 4) {
        world->model_backends[ticket->director].failing = false;
        world->model_backends[ticket->director].backoff_until = 0;
        sched_succeed(&world->backends[ticket->director]);
    } else if (ticket->state == TICKET_RUNNING && choice < 5) {
        ticket->state = TICKET_WAITING;
        ticket->ready = true;
        ticket->director = NONE;
        ticket->failures = MAX(ticket->failures, 1);
        sched_put_back(&world->service, &world->tickets[index]);
    } else {
        model_idle(ticket);
        sched_release(&world->service, &world->tickets[index]);
    }
}

static void roll_terms(struct world *world, int backend)
{
    struct model_backend *model = &world->model_backends[backend];

    model->limit = roll_limit(world);
    model->out = roll(world, 6) == 0;
    model->has_check = roll(world, 2);
    model->paused = backend < DIRECTORS && roll(world, 6) == 0;
    model->tier = backend >= DIRECTORS || roll(world, 2) ? TIER_PRIMARY : roll(world, TIER_COUNT);
    group_set_terms(&world->backends[backend],
                    (struct sched_terms){model->limit, 1, 100, 0, model->tier, model->out,
                                         model->has_check, model->paused});
}

static void random_event(struct world *world)
{
    unsigned choice = roll(world, 40);
    unsigned backend = roll(world, BACKENDS);

    world->now += roll(world, 60);
    if (choice == 0) {
        world->service.max_queue = roll_limit(world);
    } else if (choice < 4) {
        roll_terms(world, (int)backend);
    } else if (choice == 4) {
        world->service.directors.total_limit = roll(world, 2) ? roll(world, 10) : UNLIMITED;
    } else {
        change_ticket(world, (int)roll(world, TICKETS));
    }
}

static bool goes_before(const struct model_ticket *a, const struct model_ticket *b)
{
    uint64_t due_a = a->arrived + (uint64_t)a->level * AGING_MS;
    uint64_t due_b = b->arrived + (uint64_t)b->level * AGING_MS;

    return due_a != due_b         ? due_a < due_b
           : a->level != b->level ? a->level < b->level
                                  : a->order < b->order;
}

static int model_first_ready(const struct world *world)
{
    int first = NONE;

    for (int i = 0; i < TICKETS; i++) {
        const struct model_ticket *ticket = &world->model_tickets[i];

        if (ticket->state == TICKET_WAITING && ticket->ready &&
            (first == NONE || goes_before(ticket, &world->model_tickets[first])))
            first = i;
    }
    return first;
}

static void serve_waiters(struct world *world)
{
    for (;;) {
        int first = model_first_ready(world);
        int director = first == NONE
                           ? NONE
                           : model_pick(world, directors,
                                        world->now - world->model_tickets[first].arrived >=
                                            world->service.spill_after);
        struct sched_ticket *next = sched_next(&world->service, world->now);

        if (director == NONE) {
            assert_null(next);
            return;
        }
        world->model_tickets[first].state = TICKET_RUNNING;
        world->model_tickets[first].director = director;
        assert_ptr_equal(next, &world->tickets[first]);
        assert_ptr_equal(next->director, &world->backends[director]);
        assert_true(world->backends[director].running <= world->backends[director].terms.limit);
    }
}

static void agrees_with_the_model(void **)
{
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        struct world world = {.seed = seed};

        sched_init(&world.service);
        world.service.queue.aging = AGING_MS;
        world.service.spill_after = seed % 2 * 300;
        for (int i = 0; i < BACKENDS; i++) {
            world.model_backends[i].last_pick = ++world.steps;
            group_add(i < DIRECTORS ? &world.service.directors : &world.service.sorters,
                      &world.backends[i], (uint64_t)i);
            roll_terms(&world, i);
        }
        for (int i = 0; i < TICKETS; i++)
            model_idle(&world.model_tickets[i]);
        for (int event = 0; event < EVENTS_PER_SEED; event++) {
            random_event(&world);
            if (roll(&world, 4))
                serve_waiters(&world);
            assert_int_equal(world.service.waiting, tickets_in(&world, TICKET_WAITING));
            assert_int_equal(world.service.running, tickets_in(&world, TICKET_RUNNING));
            for (int i = 0; i < BACKENDS; i++)
                assert_int_equal(world.backends[i].running, running_on(&world, i));
        }
        sched_free(&world.service);
    }
    assert_true(outcomes[ADMITTED] && outcomes[REFUSAL_SORTERS_FULL] &&
                outcomes[REFUSAL_QUEUE_FULL] && outcomes[REFUSAL_BACKEND_FAILED]);
}

static void a_paused_sorter_holds_up_only_its_own(void **)
{
    struct sched_terms terms = {.limit = 5, .weight = 1, .percent = 100};
    struct sched_service service;
    struct sched_backend director;
    struct sched_backend sorter;
    struct sched_ticket tickets[4];

    sched_init(&service);
    group_add(&service.directors, &director, 0);
    group_add(&service.sorters, &sorter, 1);
    group_set_terms(&director, terms);
    terms.paused = true;
    group_set_terms(&sorter, terms);
    for (size_t i = 0; i < ARRAY_SIZE(tickets); i++) {
        sched_number(&service, &tickets[i], 1);
        assert_int_equal(sched_admit(&service, &tickets[i], i < 3, 1), ADMITTED);
    }
    assert_ptr_equal(sched_next(&service, 1), &tickets[3]);
    assert_null(sched_next(&service, 1));
    sched_release(&service, &tickets[1]);

    terms.paused = false;
    group_set_terms(&sorter, terms);
    sched_review_sorters(&service);
    assert_ptr_equal(sched_next(&service, 1), &tickets[0]);
    assert_ptr_equal(sched_next(&service, 1), &tickets[2]);
    assert_null(sched_next(&service, 1));
    assert_int_equal(sorter.running, 2);
    sched_free(&service);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_the_model),
                                       cmocka_unit_test(a_paused_sorter_holds_up_only_its_own)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
