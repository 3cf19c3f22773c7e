/* The plan in words. */
#include "base/memory.h"
#include "config/text.h"
#include "layout.h"
#include "plan.h"

static const struct {
    const char *name;
    const char *meaning;
} ranges[] = {
    {"closed", "a limit of 0 lets nobody be served"},
    {"unprotected", "D is unlimited: nobody waits, and nothing protects the backends"},
    {"unused_slots", "C < D: nobody waits, the excess is refused, and slots go unused"},
    {"no_queue", "C = D: nobody waits, and the excess is refused"},
    {"recommended", "D < C <= 2D, as recommended: a peak is absorbed within one round"},
    {"overload", "C > 2D: overload is possible; speed up the backends or lower C"},
    {"guard", "a guard: nobody waits, and the excess is refused"},
    {"observing", "a guard with Observe: nobody is refused, and status shows the peak"},
};

static double amount_of(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static struct field_text time_text(const json_t *object, const char *name)
{
    double milliseconds = amount_of(object, name);

    if (!json_is_number(json_object_get(object, name)))
        return field_text(object, name);
    return milliseconds < 1000 ? text_format("%.4gms", milliseconds)
                               : text_format("%.6gs", milliseconds / 1000);
}

static void print_range(const json_t *object)
{
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        if (field_equals(object, "range", ranges[i].name))
            print_remark("range", "%s", ranges[i].meaning);
}

static void print_limits(const json_t *service)
{
    struct paragraph line = labelled("limits");

    if (has_field(service, "bound_by"))
        paragraph_add(&line, "C %s (by %s)", field_text(service, "connections").text,
                      field_text(service, "bound_by").text);
    else
        add_figure(&line, "C", service, "connections");
    add_if_given(&line, "D", service, "slots");
    add_if_given(&line, "D without Spill", service, "slots_without_spill");
    add_if_given(&line, "S", service, "sorter_slots");
    if (field_is_true(service, "host_names"))
        paragraph_add(&line, "counting a host name as one address");
    paragraph_end(&line);
}

static struct field_text waits_text(const json_t *object)
{
    json_int_t rounds = field_number(object, "queueing_rounds");

    if (has_field(object, "max_wait_ms") && !field_equals(object, "max_wait_ms", "unlimited"))
        return text_format(
            "%s with service, when full; at most %s in the queue%s",
            time_text(object, "max_wait_ms").text, time_text(object, "max_queueing_ms").text,
            field_is_true(object, "queue_timeouts") ? ", where QueueTimeout ends it" : "");
    if (field_equals(object, "queueing_rounds", "unlimited"))
        return text_format("only QueueTimeout can bound it");
    return text_format("at most %" JSON_INTEGER_FORMAT " round%s of service in the queue", rounds,
                       plural((size_t)rounds));
}

static void print_reduced(const json_t *reduced, const char *label, const char *when)
{
    if (reduced)
        print_remark(label, "%s, D is %s and the wait %s", when, field_text(reduced, "slots").text,
                     waits_text(reduced).text);
}

static void print_waits(const json_t *service)
{
    if (field_equals(service, "range", "closed") || !has_field(service, "slots"))
        return;
    print_remark("wait", "%s", waits_text(service).text);
    if (!field_is_true(service, "in_order"))
        print_remark("", "with Priority or FairShare, some wait less and others more");
    print_reduced(json_object_get(service, "at_auto_min"), "auto", "with every limit at its MIN");
    print_reduced(json_object_get(service, "on_backups"), "backups", "with only them up");
}

static void print_load(const json_t *service)
{
    struct paragraph line = labelled("load");

    if (has_field(service, "service_time_ms"))
        paragraph_add(&line, "service time %s", time_text(service, "service_time_ms").text);
    if (has_field(service, "rate"))
        paragraph_add(&line, "%s/s arrive", amount_text(amount_of(service, "rate")).text);
    if (has_field(service, "max_rate"))
        paragraph_add(&line, "%s/s can be served",
                      amount_text(amount_of(service, "max_rate")).text);
    if (has_field(service, "utilization"))
        paragraph_add(&line, "%.0f%% of capacity", 100 * amount_of(service, "utilization"));
    paragraph_end(&line);
}

static void print_advice(const json_t *object)
{
    const json_t *advice = json_object_get(object, "recommended");
    const json_t *range = json_object_get(advice, "max_connection");
    struct paragraph line = labelled("advice");

    if (range)
        paragraph_add(&line, "MaxConnection from %s to %s", field_text(range, "min").text,
                      field_text(range, "max").text);
    add_if_given(&line, "to keep up, faster backends or a D of at least", advice, "multimax");
    add_if_given(&line, "since D < S, an S of at most", advice, "sorter_multimax");
    if (has_field(advice, "queue_timeout_ms"))
        paragraph_add(&line, "QueueTimeout of at least %s",
                      time_text(advice, "queue_timeout_ms").text);
    add_if_given(&line, "Reserve", advice, "reserve");
    paragraph_end(&line);
}

static void print_service(const json_t *service)
{
    printf("\nService %s\n", field_text(service, "name").text);
    print_limits(service);
    print_range(service);
    print_waits(service);
    if (field_is_true(service, "sorter_refusals"))
        print_remark("sorters", "C > S: heavy connections beyond %s are refused",
                     field_text(service, "sorter_slots").text);
    else if (has_field(service, "sorter_slots"))
        print_remark("sorters", "C <= S: nobody is refused for want of a sorter");
    if (has_field(service, "session_timeout_ms"))
        print_remark("udp",
                     "a session keeps its slot for %s after its last datagram; "
                     "Replies would end it with the answer",
                     time_text(service, "session_timeout_ms").text);
    print_load(service);
    if (has_field(service, "could_lock_out"))
        print_remark("risk", "it could fill the conductor and lock out %s",
                     field_text(service, "could_lock_out").text);
    print_advice(service);
}

static void print_conductor(const json_t *conductor)
{
    struct paragraph line = labelled("limits");

    puts("\nConductor");
    add_figure(&line, "C", conductor, "connections");
    add_figure(&line, "D", conductor, "slots");
    add_unless_zero(&line, "reserved", conductor, "reserved");
    paragraph_end(&line);
    if (field_equals(conductor, "range", "overload"))
        print_remark("range", "C > 2D: the services' own limits must bound the waits");
    else if (field_equals(conductor, "range", "recommended"))
        print_range(conductor);
    else if (json_object_size(json_object_get(conductor, "recommended")))
        print_remark("range", "C <= D: a waiter can keep another service's slot empty");
    if (has_field(conductor, "fleet"))
        print_remark("fleet",
                     "the members of %s share each D, while C is each one's own; the "
                     "waits below are those of a gateway with all the load",
                     field_text(conductor, "fleet").text);
    print_advice(conductor);
}

void plan_print(const json_t *plan)
{
    const json_t *services = json_object_get(plan, "services");

    puts("C is the most open connections, D the directors' slots, and S the sorters'.");
    print_conductor(json_object_get(plan, "conductor"));
    for (size_t i = 0; i < json_array_size(services); i++)
        print_service(json_array_get(services, i));
}
