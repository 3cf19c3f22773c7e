#include "config/relations.h"

#include <math.h>
#include <sys/param.h>

static uint32_t sum(uint32_t a, uint32_t b)
{
    return (uint32_t)MIN((uint64_t)a + b, UNLIMITED);
}

enum range range_of(uint32_t connections, uint32_t slots)
{
    if (connections == 0 || slots == 0)
        return RANGE_CLOSED;
    if (slots == UNLIMITED)
        return RANGE_UNPROTECTED;
    if (connections <= slots)
        return connections < slots ? RANGE_UNUSED : RANGE_NO_QUEUE;
    return connections <= recommended_connections(slots).most ? RANGE_RECOMMENDED : RANGE_OVERLOAD;
}

struct span recommended_connections(uint32_t slots)
{
    return (struct span){slots + 1, MIN(sum(slots, slots), UNLIMITED - 1)};
}

static void count_directors(const struct service_config *service, struct capacity *capacity)
{
    bool only_backups = config_has_only_backups(service);

    for (size_t i = 0; i < service->director_count; i++) {
        const struct backend_config *director = &service->directors[i];
        uint32_t least = director->multimax_least ?: director->multimax;

        capacity->has_host_names |= director->host != NULL;
        if (director->backup && !only_backups) {
            capacity->backup_slots = sum(capacity->backup_slots, director->multimax);
            continue;
        }
        capacity->slots = sum(capacity->slots, director->multimax);
        capacity->least_slots = sum(capacity->least_slots, least);
        if (!director->spill)
            capacity->prompt_slots = sum(capacity->prompt_slots, director->multimax);
    }
    capacity->slots = MIN(capacity->slots, service->total_multimax);
    capacity->prompt_slots = MIN(capacity->prompt_slots, service->total_multimax);
    capacity->least_slots = MIN(capacity->least_slots, service->total_multimax);
    capacity->backup_slots = MIN(capacity->backup_slots, service->total_multimax);
}

static void tighten(struct capacity *capacity, uint32_t connections, const char *key)
{
    if (connections < capacity->connections) {
        capacity->connections = connections;
        capacity->bound_by = key;
    }
}

static struct capacity own_capacity(const struct service_config *service)
{
    struct capacity capacity = {.connections = UNLIMITED};
    size_t sorters = config_has_sort_listen(service) ? service->sorter_count : 0;

    count_directors(service, &capacity);
    for (size_t i = 0; i < sorters; i++)
        capacity.sorter_slots = sum(capacity.sorter_slots, service->sorters[i].multimax);
    tighten(&capacity, service->max_connection, "MaxConnection");
    if (!service->guard_count)
        tighten(&capacity, sum(capacity.slots, service->max_queue), "MaxQueue");
    capacity.own_connections = capacity.connections;
    return capacity;
}

struct totals totals_of(const struct config *config)
{
    struct totals totals = {.max_connection = config->max_connection};

    for (size_t i = 0; i < config->service_count; i++) {
        const struct service_config *service = &config->services[i];
        struct capacity capacity = own_capacity(service);

        totals.slots = sum(totals.slots, MIN(capacity.slots, capacity.connections));
        totals.least_slots =
            sum(totals.least_slots, MIN(capacity.least_slots, capacity.connections));
        totals.reserved += service->reserve;
        if (!service->reserve && capacity.connections && !totals.unreserved[1])
            totals.unreserved[totals.unreserved[0] != NULL] = service;
    }
    return totals;
}

static uint32_t left_by_others(const struct service_config *service, const struct totals *totals)
{
    uint64_t others = totals->reserved - service->reserve;

    if (totals->max_connection == UNLIMITED)
        return UNLIMITED;
    return totals->max_connection - (uint32_t)MIN(others, totals->max_connection);
}

struct capacity capacity_of(const struct service_config *service, const struct totals *totals)
{
    struct capacity capacity = own_capacity(service);

    tighten(&capacity, left_by_others(service, totals), "the conductor");
    return capacity;
}

bool has_idle_sorter_slots(const struct capacity *capacity)
{
    return capacity->slots && capacity->slots < capacity->sorter_slots &&
           capacity->sorter_slots != UNLIMITED;
}

bool can_refuse_for_sorters(const struct service_config *service, const struct capacity *capacity)
{
    return config_has_sort_listen(service) && capacity->connections > capacity->sorter_slots;
}

const struct service_config *could_lock_out(const struct service_config *service,
                                            const struct totals *totals)
{
    uint32_t room = left_by_others(service, totals);

    if (room == UNLIMITED || room == 0 || own_capacity(service).connections < room)
        return NULL;
    return totals->unreserved[totals->unreserved[0] == service];
}

static double rounds_with_service(uint32_t connections, uint32_t slots)
{
    if (connections <= slots)
        return 1;
    return connections == UNLIMITED || slots == 0 ? INFINITY : (double)connections / slots;
}

double queueing_rounds(uint32_t connections, uint32_t slots)
{
    if (connections <= slots)
        return 0;
    if (connections == UNLIMITED || slots == 0)
        return INFINITY;
    uint32_t whole_rounds = (connections - 1) / slots;

    return whole_rounds;
}

/* A waiter can use the slots of Spill directors only after SpillAfter. */
static double sooner(double (*rounds)(uint32_t, uint32_t), const struct service_config *service,
                     const struct capacity *capacity, double round)
{
    double prompt = rounds(capacity->connections, capacity->prompt_slots) * round;
    double spilled = service->spill_after + rounds(capacity->connections, capacity->slots) * round;

    return MIN(prompt, spilled);
}

struct waits waits_of(const struct service_config *service, const struct capacity *capacity,
                      double round)
{
    struct waits waits = {.with_service = sooner(rounds_with_service, service, capacity, round),
                          .queueing = sooner(queueing_rounds, service, capacity, round)};

    waits.timeouts = service->queue_timeout != UNLIMITED && waits.queueing > service->queue_timeout;
    if (waits.timeouts) {
        waits.queueing = service->queue_timeout;
        waits.with_service = MIN(waits.with_service, service->queue_timeout + round);
    }
    return waits;
}
