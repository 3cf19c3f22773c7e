#include "control/metrics.h"

#include <inttypes.h>
#include <stdlib.h>

#include <penstock/version.h>

#include "base/memory.h"
#include "config/array.h"
#include "control/figures.h"

/* What a table's figures are read from. Names and addresses hold nothing that needs escaping. */
struct subject {
    const void *view;
    char *labels;
};

static void print_head(const char *name, const char *type, const char *help, FILE *out)
{
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_seconds(const char *before, uint64_t milliseconds, FILE *out)
{
    fprintf(out, "%s%" PRIu64 ".%03" PRIu64 "\n", before, milliseconds / 1000, milliseconds % 1000);
}

static void print_histogram(const char *name, const char *labels, const struct histogram *histogram,
                            FILE *out)
{
    uint64_t count = 0;

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        count += histogram->counts[i];
        fprintf(out, "%s_bucket{%s,le=\"", name, labels);
        if (histogram_bounds[i] == UINT64_MAX)
            fputs("+Inf", out);
        else
            fprintf(out, "%g", (double)histogram_bounds[i] / 1000);
        fprintf(out, "\"} %" PRIu64 "\n", count);
    }
    fprintf(out, "%s_count{%s} %" PRIu64 "\n%s_sum{%s}", name, labels, count, name, labels);
    print_seconds(" ", histogram->sum, out);
}

static void print_samples(const char *name, const struct figure *figure,
                          const struct subject *subject, FILE *out)
{
    for (size_t part = 0; part < figure_part_count(figure); part++) {
        uint64_t value = figure_value(figure, subject->view, part);

        if (figure->label && !figure->parts[part].name)
            continue;
        fputs(name, out);
        if (figure->label)
            fprintf(out, "{%s%s%s=\"%s\"}", subject->labels ?: "", subject->labels ? "," : "",
                    figure->label, figure->parts[part].name);
        else if (subject->labels)
            fprintf(out, "{%s}", subject->labels);
        if (figure->kind == FIGURE_LIMIT && value == UNLIMITED)
            fputs(" +Inf\n", out);
        else
            fprintf(out, " %" PRIu64 "\n", value);
    }
}

static const char *type_of(const struct figure *figure)
{
    if (figure->kind == FIGURE_HISTOGRAM)
        return "histogram";
    return figure->kind == FIGURE_COUNTER ? "counter" : "gauge";
}

/* The format wants all samples of a metric together. Frees the labels. */
static void print_table(const struct figure_table *table, struct subject *subjects, size_t count,
                        FILE *out)
{
    for (const struct figure *row = table->rows; row < table->rows + table->count; row++) {
        AUTO_FREE char *name = must_format("%s%s", table->prefix, row->metric);

        print_head(name, type_of(row), row->help, out);
        for (const struct subject *subject = subjects; subject < subjects + count; subject++) {
            if (row->kind == FIGURE_HISTOGRAM)
                print_histogram(name, subject->labels, figure_histogram(row, subject->view), out);
            else if (figure_applies(row, subject->view))
                print_samples(name, row, subject, out);
        }
    }
    for (size_t i = 0; i < count; i++)
        free(subjects[i].labels);
}

/* The address tells a removed backend from its successor of the same name. */
static char *backend_labels(const struct service_view *service, const struct backend_view *backend)
{
    return must_format("service=\"%s\",backend=\"%s\",role=\"%s\",address=\"%s\"",
                       service->config.name, backend->config.name,
                       backend->sorter ? "sorter" : "director", backend_address_text(backend).text);
}

static void print_services_and_backends(const struct view *view, FILE *out)
{
    AUTO_FREE struct subject *services = must_calloc(view->service_count, sizeof(*services));
    AUTO_FREE struct subject *backends = NULL;
    size_t backend_count = 0;

    for (size_t i = 0; i < view->service_count; i++) {
        const struct service_view *service = &view->services[i];

        services[i] =
            (struct subject){service, must_format("service=\"%s\"", service->config.name)};
        for (size_t j = 0; j < service->backend_count; j++)
            APPEND(backends, backend_count) = (struct subject){
                &service->backends[j], backend_labels(service, &service->backends[j])};
    }
    print_table(&service_figures, services, view->service_count, out);
    print_table(&backend_figures, backends, backend_count, out);
}

void metrics_print(const struct view *view, FILE *out)
{
    print_head("penstock_build_info", "gauge", "The daemon's version, as a label.", out);
    fputs("penstock_build_info{version=\"" PENSTOCK_VERSION "\"} 1\n", out);
    print_head("penstock_uptime_seconds", "gauge", "Time since this process started.", out);
    print_seconds("penstock_uptime_seconds ", view->uptime_ms, out);
    print_table(&conductor_figures, &(struct subject){.view = view}, 1, out);
    print_services_and_backends(view, out);
}
