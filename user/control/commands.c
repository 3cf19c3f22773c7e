#include "control/commands.h"

#include <string.h>

#include "config/addresses.h"
#include "config/json.h"
#include "control/events.h"
#include "control/status.h"

/* NULL if the field is absent. */
static const char *text_of(const struct call *call, const char *field)
{
    return json_string_value(json_object_get(call->request, field));
}

static uint64_t count_of(const struct call *call, const char *field)
{
    return (uint64_t)json_integer_value(json_object_get(call->request, field));
}

static char *run_status(const struct call *call)
{
    struct view view;
    char *fault = call->ops->view(call->ops->context, text_of(call, "service"), &view);

    if (fault)
        return fault;
    status_write(call->line, &view, call->ops->instance->name,
                 json_is_true(json_object_get(call->request, "brief")));
    view_free(&view);
    return NULL;
}

static char *run_set(const struct call *call)
{
    uint64_t *awaited = &call->state->awaited_change;
    const char *target = text_of(call, "target");

    if (*awaited)
        return call->ops->fleet_result(call->ops->context, awaited);
    if (json_is_true(json_object_get(call->request, "fleet")))
        return call->ops->fleet_set(call->ops->context, target, text_of(call, "key"),
                                    text_of(call, "value"), awaited);
    return call->ops->set(call->ops->context, target, text_of(call, "key"), text_of(call, "value"));
}

static char *run_fleet(const struct call *call)
{
    return call->ops->fleet_describe(call->ops->context, text_of(call, "service"), call->reply);
}

static char *run_forget(const struct call *call)
{
    bool alive = false;
    uint64_t *awaited = &call->state->awaited_change;
    char *fault = *awaited ? call->ops->fleet_result(call->ops->context, awaited)
                           : call->ops->fleet_forget(call->ops->context, text_of(call, "member"),
                                                     &alive, awaited);

    if (alive)
        put(call->reply, "alive", json_true());
    return fault;
}

static char *run_reload(const struct call *call)
{
    AUTO_FREE char *text = NULL;
    FILE *out = must_open_text(&text);
    char *fault =
        call->handlers->reload(call->handlers->context, &call->state->awaited_reload, out);
    json_t *messages = json_array();
    char *rest;

    fclose(out);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        json_array_append_new(messages, json_text(line));
    put(call->reply, "messages", messages);
    return fault;
}

static uint64_t running_on(const struct service_view *service, const char *backend)
{
    uint64_t running = 0;

    for (size_t i = 0; i < service->backend_count; i++)
        if (strcmp(service->backends[i].config.name, backend) == 0)
            running += service->backends[i].running;
    return running;
}

/* Returns NULL, since the change has been made even if the count is unavailable. */
static char *put_remaining(const struct call *call)
{
    AUTO_FREE char *target = must_format("%s", text_of(call, "target"));
    char *backend = target;
    const char *service = strsep(&backend, "/");
    bool whole = strcasecmp(service, "conductor") == 0;
    struct view view;
    AUTO_FREE char *fault = call->ops->view(call->ops->context, whole ? NULL : service, &view);

    if (fault)
        return NULL;
    uint64_t remaining = whole ? view.open : 0;

    for (size_t i = 0; !whole && i < view.service_count; i++)
        remaining += backend ? running_on(&view.services[i], backend) : view.services[i].open;
    put_number(call->reply, "remaining", remaining);
    view_free(&view);
    return NULL;
}

static char *run_drain(const struct call *call)
{
    return call->ops->drain(call->ops->context, text_of(call, "target"), true)
               ?: put_remaining(call);
}

static char *run_remove(const struct call *call)
{
    return call->ops->remove(call->ops->context, text_of(call, "target")) ?: put_remaining(call);
}

static char *run_enable(const struct call *call)
{
    return call->ops->drain(call->ops->context, text_of(call, "target"), false);
}

static char *run_add(const struct call *call)
{
    return call->ops->add(call->ops->context, text_of(call, "target"),
                          json_is_true(json_object_get(call->request, "sorter")),
                          text_of(call, "definition") ?: "");
}

static char *read_filter(const struct call *call, struct connection_filter *filter,
                         struct prefix *client)
{
    *filter =
        (struct connection_filter){.target = text_of(call, "target"), .id = count_of(call, "id")};
    /* To the filter, 0 would mean every connection. */
    if (json_object_get(call->request, "id") && !filter->id)
        return must_format("no connection has the id 0");
    if (!text_of(call, "client"))
        return NULL;
    filter->client = client;
    return parse_client(text_of(call, "client"), client, &filter->client_port);
}

static char *list_connections(const struct call *call, bool kill)
{
    AUTO_FREE struct connection_page *page = must_calloc(1, sizeof(*page));
    struct connection_filter filter;
    struct prefix client;

    if (count_of(call, "cursor") > UINT32_MAX)
        return must_format("the cursor is not one that a reply gave");
    page->cursor = (uint32_t)count_of(call, "cursor");
    char *fault = read_filter(call, &filter, &client)
                      ?: call->ops->connections(call->ops->context, &filter, kill, page);

    if (fault)
        return fault;
    json_t *connections = json_array();

    for (size_t i = 0; i < page->count; i++)
        json_array_append_new(connections, connection_describe(&page->at[i]));
    put(call->reply, "connections", connections);
    put_number(call->reply, "cursor", page->cursor);
    return NULL;
}

static char *run_connections(const struct call *call)
{
    return list_connections(call, false);
}

static char *run_kill(const struct call *call)
{
    if (!text_of(call, "target") && !text_of(call, "client") && !count_of(call, "id"))
        return must_format("kill needs a target, a client or an id");
    return list_connections(call, true);
}

static char *run_config(const struct call *call)
{
    AUTO_FREE char *text = NULL;
    FILE *out = must_open_text(&text);

    config_print(call->ops->config(call->ops->context), out);
    fclose(out);
    put_text(call->reply, "config", text);
    return NULL;
}

static char *run_events(const struct call *call)
{
    call->state->subscribed = call->state->may_subscribe;
    return call->state->subscribed ? NULL : must_format("there are too many subscribers");
}

#define TARGET {"target", FIELD_TEXT, false}
#define SELECTION                                                                                  \
    {"target", FIELD_TEXT, true}, {"client", FIELD_TEXT, true}, {"id", FIELD_COUNT, true},         \
        {"cursor", FIELD_COUNT, true},

const struct command control_commands[] = {
    {"status", run_status, {{"service", FIELD_TEXT, true}, {"brief", FIELD_SWITCH, true}}},
    {"set",
     run_set,
     {TARGET,
      {"key", FIELD_TEXT, false},
      {"value", FIELD_TEXT_OR_INTEGER, false},
      {"fleet", FIELD_SWITCH, true}}},
    {"reload", run_reload, {}},
    {"drain", run_drain, {TARGET}},
    {"enable", run_enable, {TARGET}},
    {"add", run_add, {TARGET, {"definition", FIELD_TEXT, true}, {"sorter", FIELD_SWITCH, true}}},
    {"remove", run_remove, {TARGET}},
    {"connections", run_connections, {SELECTION}},
    {"kill", run_kill, {SELECTION}},
    {"config", run_config, {}},
    {"events", run_events, {}},
    {"fleet", run_fleet, {{"service", FIELD_TEXT, true}}},
    {"forget", run_forget, {{"member", FIELD_TEXT, false}}},
};

const size_t control_command_count = ARRAY_SIZE(control_commands);
