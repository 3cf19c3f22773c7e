#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "config/text.h"
#include "control/json_text.h"
#include "layout.h"

static void print_daemon(const json_t *status)
{
    struct paragraph line = labelled("daemon");

    paragraph_add(&line, "mode %s%s", field_text(status, "current_mode").text,
                  field_equals(status, "mode", "auto") ? "" : " (pinned)");
    add_figure(&line, "Workers", status, "workers");
    add_figure(&line, "busy", status, "workers_busy");
    if (json_object_get(status, "fleet"))
        paragraph_add(&line, "Fleet %s%s", field_text(status, "fleet").text,
                      field_is_true(status, "fleet_joined") ? "" : " (not joined)");
    add_unless_zero(&line, "silent members", status, "fleet_silent");
    add_unless_zero(&line, "disputed limits", status, "fleet_disputed");
    paragraph_end(&line);
}

static void print_pool(const json_t *status, const char *label, const char *protocol)
{
    const json_t *pool = json_object_get(json_object_get(status, "pools"), protocol);

    print_remark(label, "%s: %s of %s in use; MIN %s, MAX %s, STEP %s", protocol,
                 field_text(pool, "in_use").text, field_text(pool, "capacity").text,
                 field_text(pool, "min").text, field_text(pool, "max").text,
                 field_text(pool, "step").text);
}

static void print_conductor(const json_t *status)
{
    struct paragraph line = labelled("now");

    printf("Instance %s: penstockd %s, pid %s, up %s\n", field_text(status, "instance").text,
           field_text(status, "version").text, field_text(status, "pid").text,
           span_text(field_number(status, "uptime_ms")).text);
    if (field_is_true(status, "draining"))
        print_remark("state", "draining: every listening port is given up");
    add_figure(&line, "open", status, "open");
    add_figure(&line, "flows", status, "flows");
    add_unless_zero(&line, "events lost", status, "events_lost");
    paragraph_end(&line);
    line = labelled("limits");
    add_figure(&line, "MaxConnection", status, "max_connection");
    add_figure(&line, "MaxFlows", status, "max_flows");
    paragraph_end(&line);
    print_pool(status, "pools", "tcp");
    print_pool(status, "", "udp");
    print_daemon(status);
    if (json_object_get(status, "config_error"))
        print_remark("WARNING", "%s", field_text(status, "config_error").text);
    if (json_is_false(json_object_get(status, "ebpf")))
        print_remark("eBPF", "off, so everything goes by relay: %s",
                     field_text(status, "ebpf_error").text);
}

static void add_addresses(struct paragraph *line, const json_t *service, const char *name,
                          const char *note)
{
    const json_t *addresses = json_object_get(service, name);

    for (size_t i = 0; i < json_array_size(addresses); i++)
        paragraph_add(line, "%s%s", value_text(json_array_get(addresses, i)).text, note);
}

static void print_listeners(const json_t *service)
{
    struct paragraph line = labelled(is_guard(service) ? "guard" : "listen");

    add_addresses(&line, service, "listen", "");
    add_addresses(&line, service, "sort_listen", " (sort)");
    add_addresses(&line, service, "guard", "");
    if (is_guard(service) && !field_equals(service, "cgroup", "none"))
        add_figure(&line, "in", service, "cgroup");
    paragraph_end(&line);
}

static void add_time(struct paragraph *line, const char *title, const json_t *service,
                     const char *name)
{
    json_int_t milliseconds = field_number(service, name);

    if (milliseconds)
        paragraph_add(line, "%s %.10gs", title, (double)milliseconds / 1000);
    else
        add_figure(line, title, service, name);
}

static void add_if_limited(struct paragraph *line, const char *title, const json_t *service,
                           const char *name)
{
    if (json_is_integer(json_object_get(service, name)))
        add_figure(line, title, service, name);
}

static bool has_udp_address(const json_t *addresses)
{
    for (size_t i = 0; i < json_array_size(addresses); i++)
        if (strncmp(value_text(json_array_get(addresses, i)).text, "udp ", strlen("udp ")) == 0)
            return true;
    return false;
}

static void print_limits(const json_t *service)
{
    struct paragraph line = labelled("limits");

    add_figure(&line, "MaxConnection", service, "max_connection");
    if (!is_guard(service)) {
        add_figure(&line, "MaxQueue", service, "max_queue");
        add_time(&line, "QueueTimeout", service, "queue_timeout_ms");
    }
    add_if_limited(&line, "MaxPerClient", service, "max_per_client");
    add_if_limited(&line, "TotalMultiMax", service, "total_multimax");
    add_if_limited(&line, "share", service, "total_share");
    add_unless_zero(&line, "stranded", service, "total_stranded");
    add_unless_zero(&line, "Reserve", service, "reserve");
    if (has_udp_address(json_object_get(service, "listen")) ||
        has_udp_address(json_object_get(service, "sort_listen"))) {
        add_time(&line, "SessionTimeout", service, "session_timeout_ms");
        add_if_limited(&line, "Replies", service, "replies");
    }
    paragraph_end(&line);
    line = labelled("prefixes");
    add_unless_zero(&line, "Allow", service, "allow_prefixes");
    add_unless_zero(&line, "Deny", service, "deny_prefixes");
    paragraph_end(&line);
}

static void print_load(const json_t *service)
{
    const json_t *lanes = json_object_get(service, "lanes");
    const json_t *served = json_object_get(service, "served");
    struct paragraph line = labelled("now");

    add_figure(&line, "open", service, "open");
    add_figure(&line, "running", service, "running");
    add_figure(&line, "waiting", service, "waiting");
    add_unless_zero(&line, "closing", service, "closing");
    paragraph_end(&line);
    print_remark("lane", "%s: kernel %s, relay %s", field_text(service, "lane").text,
                 field_text(lanes, "kernel").text, field_text(lanes, "relay").text);
    if (field_is_true(service, "proving"))
        print_remark("flood", "defence on: clients must finish the handshake first");
    line = labelled("served");
    add_figure(&line, "kernel", served, "kernel");
    add_figure(&line, "relay", served, "relay");
    paragraph_end(&line);
    line = labelled("left");
    add_unless_zero(&line, "abandoned", service, "abandoned");
    add_unless_zero(&line, "unanswered", service, "unanswered");
    add_unless_zero(&line, "datagrams dropped", service, "datagrams_dropped");
    paragraph_end(&line);
}

static void print_reasons(const char *label, const json_t *service, const char *name)
{
    json_t *counts = json_object_get(service, name);
    struct paragraph line = labelled(label);

    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        const char *reason = json_object_iter_key(at);
        AUTO_FREE char *title = text_ascii(reason);

        add_unless_zero(&line, title, counts, reason);
    }
    paragraph_end(&line);
}

static void print_guard_load(const json_t *service)
{
    struct paragraph line = labelled("now");

    add_figure(&line, "open", service, "open");
    add_figure(&line, "peak", service, "peak");
    paragraph_end(&line);
    if (field_is_true(service, "observe"))
        print_remark("observe", "yes: it counts the excess, and refuses nobody");
    print_reasons("excess", service, "would_refuse");
}

static void print_for_people(const json_t *status)
{
    const json_t *services = json_object_get(status, "services");

    print_conductor(status);
    for (size_t i = 0; i < json_array_size(services); i++) {
        const json_t *service = json_array_get(services, i);

        printf("\nService %s\n", field_text(service, "name").text);
        if (admin_state_note(service))
            print_remark("state", "%s", admin_state_note(service));
        print_listeners(service);
        print_limits(service);
        if (is_guard(service))
            print_guard_load(service);
        else
            print_load(service);
        print_reasons("relayed", service, "relayed");
        print_reasons("refused", service, "refused");
        print_backend_table(service);
    }
}

static int print_for_scripts(const struct call *call)
{
    json_auto_t *request = request_make("status", "service", call->operands[0], NULL);
    json_auto_t *reply = NULL;
    AUTO_FREE char *line = NULL;
    char *fault =
        ask(&(struct query){.instance = &call->instance, .request = request, .verbatim = &line},
            &reply);

    if (fault)
        return cli_fail(fault);
    AUTO_FREE char *indented = line ? json_text_indent(line) : NULL;

    if (indented)
        puts(indented);
    else
        print_json(reply, JSON_INDENT(2));
    return EXIT_SUCCESS;
}

int run_status(const struct call *call)
{
    if (call->given[OPTION_JSON])
        return print_for_scripts(call);
    json_t *status = ask_daemon(&call->instance, request_brief_status(call->operands[0]));

    if (status)
        print_for_people(status);
    return exit_status_of(status);
}
