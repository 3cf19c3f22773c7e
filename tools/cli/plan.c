/* What a plan starts from: the configuration and the load, given or taken from the daemon. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "config/arguments.h"
#include "config/text.h"
#include "config/values.h"
#include "layout.h"
#include "plan.h"

#define SAMPLE_SECONDS 1
/* With fewer ends between the samples, the mean since the daemon's start is the better guess. */
#define RECENT_ENDS_LEAST 30

static struct config *load_text(const char *text)
{
    AUTO_CLOSE int fd = memfd_create("configuration", MFD_CLOEXEC);

    if (fd < 0 || dprintf(fd, "%s", text) < 0) {
        cli_fail(must_format("cannot hold the configuration: %s", strerror(errno)));
        return NULL;
    }
    AUTO_FREE char *path = must_format("/proc/self/fd/%d", fd);
    AUTO_FREE char *messages = NULL;
    FILE *out = must_open_text(&messages);
    struct config *config = config_load(path, out);

    fclose(out);
    if (!config)
        cli_fail(must_format("cannot read the daemon's configuration: %.*s",
                             (int)strcspn(messages, "\n"), messages));
    return config;
}

/* The configured services come first in a status, in their order. NULL after a reload. */
static const json_t *service_in(const json_t *status, const struct config *config, size_t index)
{
    const json_t *service = json_array_get(json_object_get(status, "services"), index);

    return field_equals(service, "name", config->services[index].name) ? service : NULL;
}

static uint32_t times(uint32_t limit, json_int_t count)
{
    return (uint32_t)MIN((json_int_t)limit * count, UNLIMITED);
}

static void count_addresses(const struct config *config, const struct service_config *service,
                            const json_t *entries)
{
    size_t count = service->director_count + service->sorter_count;
    AUTO_FREE json_int_t *addresses = must_calloc(count, sizeof(*addresses));
    struct config_target found;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        struct field_text target =
            text_format("%s/%s", service->name, field_text(entry, "name").text);

        if (!field_equals(entry, "state", "removed") && config_find(config, target.text, &found))
            addresses[found.backend]++;
    }
    for (size_t i = 0; i < count; i++) {
        struct backend_config *backend = config_backend_at(service, i);

        if (backend->host && addresses[i]) {
            backend->multimax = times(backend->multimax, addresses[i]);
            backend->multimax_least = times(backend->multimax_least, addresses[i]);
            backend->host = NULL;
        }
    }
}

/* A host name's MultiMax counts once for each of its addresses. Returns NULL after printing why. */
static struct config *fetch_config(const struct instance *instance)
{
    json_auto_t *reply = ask_daemon(instance, request_make("config", NULL));
    json_auto_t *status = reply ? ask_daemon(instance, request_brief_status(NULL)) : NULL;
    const char *text = json_string_value(json_object_get(reply, "config"));
    struct config *config = status ? load_text(text ?: "") : NULL;

    for (size_t i = 0; config && i < config->service_count; i++) {
        const json_t *live = service_in(status, config, i);

        count_addresses(config, &config->services[i], json_object_get(live, "directors"));
        count_addresses(config, &config->services[i], json_object_get(live, "sorters"));
    }
    return config;
}

static double sum_of_fields(json_t *counts)
{
    double total = 0;

    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at))
        total += json_number_value(json_object_iter_value(at));
    return total;
}

struct tally {
    double arrivals;
    double ends;
    double milliseconds; /* total time for which ended connections held slots */
};

static struct tally tally_of(const json_t *service)
{
    const json_t *durations = json_object_get(service, "durations");
    const json_t *counts = json_object_get(durations, "counts");
    struct tally tally = {.milliseconds = (double)field_number(durations, "sum_ms")};

    for (size_t i = 0; i < json_array_size(counts); i++)
        tally.ends += json_number_value(json_array_get(counts, i));
    tally.arrivals =
        sum_of_fields(json_object_get(service, "served")) +
        sum_of_fields(json_object_get(service, "refused")) +
        (double)(field_number(service, "abandoned") + field_number(service, "waiting"));
    return tally;
}

static double mean_service_time(struct tally then, struct tally now)
{
    if (now.ends - then.ends >= RECENT_ENDS_LEAST) {
        now.ends -= then.ends;
        now.milliseconds -= then.milliseconds;
    }
    return now.ends > 0 && now.milliseconds > 0 ? now.milliseconds / now.ends : NOT_KNOWN;
}

/* Fills in what is not known, with a load for each service. Returns false after printing why. */
static bool measure(const struct instance *instance, const struct config *config,
                    struct load *loads)
{
    uint64_t start = clock_now();
    json_auto_t *before = ask_daemon(instance, request_brief_status(NULL));

    if (!before)
        return false;
    sleep(SAMPLE_SECONDS);
    double seconds = (double)(clock_now() - start) / 1000;
    json_auto_t *after = ask_daemon(instance, request_brief_status(NULL));

    for (size_t i = 0; after && i < config->service_count; i++) {
        if (!service_in(before, config, i) || !service_in(after, config, i))
            continue;
        struct tally then = tally_of(service_in(before, config, i));
        struct tally now = tally_of(service_in(after, config, i));

        if (loads[i].service_time < 0)
            loads[i].service_time = mean_service_time(then, now);
        if (loads[i].rate < 0)
            loads[i].rate = MAX(now.arrivals - then.arrivals, 0) / seconds;
    }
    return after != NULL;
}

static char *read_service_time(const char *word, struct load *load)
{
    uint32_t milliseconds = 0;
    char *fault = duration_type.parse(word, &(struct bounds){.least = 1}, &milliseconds);

    load->service_time = milliseconds;
    return fault_about("--service-time", ": ", fault);
}

static char *read_rate(const char *word, struct load *load)
{
    char *end;

    load->rate = strtod(word, &end);
    if (end != word && end == word + strspn(word, "0123456789.") && load->rate <= COUNT_MAX &&
        (!*end || strcmp(end, "/s") == 0))
        return NULL;
    return must_format("--rate: %s is not a number of connections per second from 0 to %u",
                       quote(word).text, COUNT_MAX);
}

static int explain(const struct call *call, const struct config *config, struct load given)
{
    AUTO_FREE struct load *loads = must_calloc(config->service_count, sizeof(*loads));

    for (size_t i = 0; i < config->service_count; i++)
        loads[i] = given;
    if (!call->operands[0] && !measure(&call->instance, config, loads))
        return EXIT_FAILURE;
    json_auto_t *plan = plan_describe(config, loads);

    if (call->given[OPTION_JSON])
        print_json(plan, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    else
        plan_print(plan);
    return EXIT_SUCCESS;
}

int run_plan(const struct call *call)
{
    const char *time = call->values[OPTION_SERVICE_TIME];
    const char *rate = call->values[OPTION_RATE];
    struct load given = {NOT_KNOWN, NOT_KNOWN};
    char *fault = time ? read_service_time(time, &given) : NULL;

    if (!fault && rate)
        fault = read_rate(rate, &given);
    if (fault)
        return arguments_misuse("penstock", fault);
    struct config *config =
        call->operands[0] ? config_load(call->operands[0], stderr) : fetch_config(&call->instance);
    int status = config ? explain(call, config, given) : EXIT_FAILURE;

    config_free(config);
    return status;
}
