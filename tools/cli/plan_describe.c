/* The plan as JSON. What cannot be told without a service time or a rate is left out. */
#include <math.h>
#include <sys/param.h>

#include "config/json.h"
#include "config/relations.h"
#include "plan.h"

static const char *const range_names[] = {
    [RANGE_CLOSED] = "closed",           [RANGE_UNPROTECTED] = "unprotected",
    [RANGE_UNUSED] = "unused_slots",     [RANGE_NO_QUEUE] = "no_queue",
    [RANGE_RECOMMENDED] = "recommended", [RANGE_OVERLOAD] = "overload",
};

static void put_amount(json_t *object, const char *key, double amount)
{
    json_int_t whole = amount < UNLIMITED ? (json_int_t)amount : -1;

    if (isinf(amount))
        put_text(object, key, "unlimited");
    else
        put(object, key, (double)whole == amount ? json_integer(whole) : json_real(amount));
}

static bool is_a_real_limit(uint32_t slots)
{
    return slots != 0 && slots != UNLIMITED;
}

static void put_waits(json_t *object, const struct service_config *service,
                      const struct capacity *capacity, double round)
{
    put_limit(object, "slots", capacity->slots);
    put_amount(object, "queueing_rounds", queueing_rounds(capacity->connections, capacity->slots));
    if (round < 0 || range_of(capacity->connections, capacity->slots) == RANGE_CLOSED)
        return;
    struct waits waits = waits_of(service, capacity, round);

    put_amount(object, "max_wait_ms", waits.with_service);
    put_amount(object, "max_queueing_ms", waits.queueing);
    put(object, "queue_timeouts", json_boolean(waits.timeouts));
}

/* The same service in a worse state. */
static json_t *describe_reduced(const struct service_config *service, struct capacity capacity,
                                uint32_t slots, double round)
{
    json_t *object = json_object();

    capacity.slots = capacity.prompt_slots = slots;
    capacity.connections =
        (uint32_t)MIN(capacity.connections, (uint64_t)slots + service->max_queue);
    put_waits(object, service, &capacity, round);
    return object;
}

static void put_load(json_t *object, const struct capacity *capacity, struct load load)
{
    uint32_t usable = MIN(capacity->slots, capacity->connections);

    if (load.rate >= 0)
        put_amount(object, "rate", load.rate);
    if (load.service_time < 0)
        return;
    put_amount(object, "service_time_ms", load.service_time);
    if (!is_a_real_limit(usable))
        return;
    put_amount(object, "max_rate", usable * 1000.0 / load.service_time);
    if (load.rate >= 0)
        put_amount(object, "utilization", load.rate * load.service_time / 1000 / usable);
}

static void recommend_connections(json_t *advice, uint32_t connections, uint32_t slots)
{
    if (!is_a_real_limit(slots) || range_of(connections, slots) == RANGE_RECOMMENDED)
        return;
    struct span range = recommended_connections(slots);

    put(advice, "max_connection",
        json_pack("{s:I,s:I}", "min", (json_int_t)range.least, "max", (json_int_t)range.most));
}

/* Little's law: the mean number of busy slots is the rate times the service time. */
static void recommend_slots(json_t *advice, const struct capacity *capacity, struct load load)
{
    double busy = load.rate * load.service_time / 1000;

    if (load.rate > 0 && load.service_time > 0 && busy >= capacity->slots)
        put_number(advice, "multimax", (uint64_t)busy + 1);
    if (has_idle_sorter_slots(capacity))
        put_number(advice, "sorter_multimax", capacity->slots);
}

static void recommend_timeout(json_t *advice, const struct service_config *service,
                              const struct capacity *capacity, double round)
{
    struct service_config patient = *service;

    if (round < 0 || range_of(capacity->connections, capacity->slots) != RANGE_RECOMMENDED ||
        !waits_of(service, capacity, round).timeouts)
        return;
    patient.queue_timeout = UNLIMITED;
    put_number(advice, "queue_timeout_ms",
               (uint64_t)waits_of(&patient, capacity, round).queueing + 1);
}

/* Its slots, or its share of what is not yet reserved if the conductor has too few places. */
static uint64_t fair_reserve(const struct capacity *capacity, const struct totals *totals,
                             size_t service_count, bool guard)
{
    uint64_t spare = totals->max_connection - totals->reserved;
    uint64_t slots = MIN(capacity->slots, capacity->own_connections);

    if (guard)
        return MIN(capacity->own_connections, spare / service_count);
    if (!is_a_real_limit(totals->slots))
        return MIN(slots, spare / service_count);
    return MIN(slots, spare * slots / totals->slots);
}

struct gateway {
    const struct config *config;
    struct totals totals;
    bool lockout; /* some service could lock out another */
};

static json_t *recommend(const struct gateway *gateway, const struct service_config *service,
                         const struct capacity *capacity, struct load load)
{
    json_t *advice = json_object();
    uint64_t reserve = gateway->lockout && !service->reserve
                           ? fair_reserve(capacity, &gateway->totals,
                                          gateway->config->service_count, service->guard_count)
                           : 0;

    if (range_of(capacity->connections, capacity->slots) != RANGE_RECOMMENDED)
        recommend_connections(advice, capacity->own_connections, capacity->slots);
    if (!service->guard_count)
        recommend_slots(advice, capacity, load);
    recommend_timeout(advice, service, capacity, load.service_time);
    if (reserve)
        put_number(advice, "reserve", reserve);
    return advice;
}

static void put_backends(json_t *object, const struct service_config *service,
                         const struct capacity *capacity, struct load load)
{
    put_text(object, "range", range_names[range_of(capacity->connections, capacity->slots)]);
    put_waits(object, service, capacity, load.service_time);
    if (capacity->slots != capacity->prompt_slots)
        put_limit(object, "slots_without_spill", capacity->prompt_slots);
    if (config_has_sort_listen(service))
        put_limit(object, "sorter_slots", capacity->sorter_slots);
    put(object, "sorter_refusals", json_boolean(can_refuse_for_sorters(service, capacity)));
    put(object, "in_order", json_boolean(!service->priority_count && !service->fair_share));
    put(object, "host_names", json_boolean(capacity->has_host_names));
    if (capacity->least_slots != capacity->slots)
        put(object, "at_auto_min",
            describe_reduced(service, *capacity, capacity->least_slots, load.service_time));
    if (capacity->backup_slots)
        put(object, "on_backups",
            describe_reduced(service, *capacity, capacity->backup_slots, load.service_time));
    put_load(object, capacity, load);
    if (config_has_udp_listen(service) && service->replies == UNLIMITED)
        put_number(object, "session_timeout_ms", service->session_timeout);
}

static json_t *describe_service(const struct gateway *gateway, const struct service_config *service,
                                struct load load)
{
    struct capacity capacity = capacity_of(service, &gateway->totals);
    const struct service_config *victim = could_lock_out(service, &gateway->totals);
    json_t *object = json_object();

    put_text(object, "name", service->name);
    put_limit(object, "connections", capacity.connections);
    put_text(object, "bound_by", capacity.bound_by);
    if (service->guard_count)
        put_text(object, "range", service->observe ? "observing" : "guard");
    else
        put_backends(object, service, &capacity, load);
    if (victim)
        put_text(object, "could_lock_out", victim->name);
    put(object, "recommended", recommend(gateway, service, &capacity, load));
    return object;
}

static json_t *describe_conductor(const struct totals *totals)
{
    json_t *object = json_object();
    json_t *advice = json_object();
    enum range range = range_of(totals->max_connection, totals->slots);

    put_text(object, "range", range_names[range]);
    put_limit(object, "connections", totals->max_connection);
    put_limit(object, "slots", totals->slots);
    put_number(object, "reserved", totals->reserved);
    /*
     * A value above the recommended range does no harm: each service's own limits decide the waits.
     */
    if (range != RANGE_OVERLOAD)
        recommend_connections(advice, totals->max_connection, totals->slots);
    put(object, "recommended", advice);
    return object;
}

json_t *plan_describe(const struct config *config, const struct load *loads)
{
    struct gateway gateway = {.config = config, .totals = totals_of(config)};
    json_t *services = json_array();

    for (size_t i = 0; i < config->service_count; i++)
        gateway.lockout |= could_lock_out(&config->services[i], &gateway.totals) != NULL;
    for (size_t i = 0; i < config->service_count; i++)
        json_array_append_new(services, describe_service(&gateway, &config->services[i], loads[i]));
    json_t *conductor = describe_conductor(&gateway.totals);

    put_text(conductor, "fleet", config->fleet.name);
    return json_pack("{s:o,s:o}", "conductor", conductor, "services", services);
}
