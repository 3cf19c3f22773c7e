/* Services and backends that come and go leave nothing behind. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "bare_conductor.h"
#include "core/admission.h"
#include "core/backend_set.h"

static void a_freed_service_has_no_waiters(void **state)
{
    struct services *services = &((struct conductor *)*state)->services;
    struct service *service = services->list;
    struct backend *backend = backend_set_find(service, (struct backend_key){.tag = 1});

    /* A check that waits for a slot counts as a waiter, and goes with its backend. */
    service->starved = backend;
    service_mark_dirty(service);
    admission_dispatch(services);
    assert_int_equal(services->with_waiters, 1);
    services_reap(services, false);
    assert_null(services->list);
    assert_int_equal(services->with_waiters, 0);
}

static void a_freed_backend_takes_its_port_pools_along(void **state)
{
    struct conductor *conductor = *state;
    struct backend *backend =
        backend_set_find(conductor->services.list, (struct backend_key){.tag = 1});

    backend->path.sources = must_calloc(1, sizeof(struct source));
    backend->path.sources->route.relay_reason = NO_RELAY_REASON;
    backend->path.source_count = 1;
    assert_ptr_not_equal(path_next_pool(backend, POOL_TCP), path_next_pool(backend, POOL_UDP));
    datapath_tick(&conductor->datapath);
    assert_int_equal(HASH_COUNT(conductor->datapath.pools.by_key), 2);
    services_reap(&conductor->services, false);
    datapath_tick(&conductor->datapath);
    assert_null(conductor->datapath.pools.by_key);
}

static void an_added_director_goes_before_the_sorters_and_disturbs_no_other(void **state)
{
    struct service *service = ((struct conductor *)*state)->services.list;
    AUTO_FREE struct backend_config *directors = must_calloc(2, sizeof(*directors));
    struct backend_config sorter = {.name = "s", .multimax = 1};
    struct service_config *config = &service->stand_in;

    directors[0] = (struct backend_config){.name = "a", .endpoint.port = 1, .multimax = 3};
    directors[1] = (struct backend_config){.name = "b", .endpoint.port = 2, .multimax = 4};
    config->directors = directors;
    config->sorters = &sorter;
    config->director_count = config->sorter_count = 1;
    backend_set_configure(service, NULL);
    service->backends[0]->path.epoch = 7; /* matching it again would reset this */
    config->director_count++;
    backend_set_add(service, 1);
    assert_int_equal(service->backend_count, 3);
    for (size_t i = 0; i < service->backend_count; i++)
        assert_string_equal(service->backends[i]->config.name, config_backend_at(config, i)->name);
    assert_true(service->backends[1]->position > service->backends[0]->position);
    assert_int_equal(service->sched.directors.slots, 7);
    assert_int_equal(service->backends[0]->path.epoch, 7);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, bare_conductor_open, bare_conductor_close)
    const struct CMUnitTest tests[] = {
        TEST(a_freed_service_has_no_waiters), TEST(a_freed_backend_takes_its_port_pools_along),
        TEST(an_added_director_goes_before_the_sorters_and_disturbs_no_other)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
