#include "control/pages.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "config/json.h"
#include "control/metrics.h"
#include "control/status.h"

#define STALLED_TEXT "the scheduler is stalled"

static struct page print_line(int code, const char *text, FILE *body)
{
    AUTO_FREE char *safe = text_ascii(text);

    fprintf(body, "%s\n", safe);
    return (struct page){code, PLAIN_TEXT};
}

/* Frees the writer's text. */
static struct page print_json(const struct json_writer *members, FILE *body)
{
    fprintf(body, "{%s}\n", members->text);
    free(members->text);
    return (struct page){HTTP_OK, "application/json"};
}

static struct page print_metrics(const struct control_ops *, const struct view *view, FILE *body)
{
    metrics_print(view, body);
    return (struct page){HTTP_OK, "text/plain; version=0.0.4; charset=utf-8"};
}

static struct page print_status(const struct control_ops *ops, const struct view *view, FILE *body)
{
    struct json_writer members = {};

    status_write(&members, view, ops->instance->name, false);
    return print_json(&members, body);
}

static struct page print_capacity(const struct control_ops *, const struct view *view, FILE *body)
{
    struct json_writer members = {};

    status_write_capacity(&members, view);
    return print_json(&members, body);
}

static struct page print_health(const struct control_ops *ops, FILE *body)
{
    if (ops->is_stalled(ops->context))
        return print_line(HTTP_SERVUNAVAIL, STALLED_TEXT, body);
    if (ops->is_draining(ops->context))
        return print_line(HTTP_SERVUNAVAIL, "draining", body);
    return print_line(HTTP_OK, "ok", body);
}

static const struct view_page {
    const char *path;
    struct page (*print)(const struct control_ops *ops, const struct view *view, FILE *body);
} view_pages[] = {
    {"/metrics", print_metrics},
    {"/v1/status", print_status},
    {"/v1/config", print_capacity},
};

static struct page print_view(const struct view_page *wanted, const struct control_ops *ops,
                              const char *service, FILE *body)
{
    struct view view;

    /* Waiting for a stalled scheduler would hold up /healthz too. */
    if (ops->is_stalled(ops->context))
        return print_line(HTTP_SERVUNAVAIL, STALLED_TEXT, body);
    AUTO_FREE char *fault = ops->view(ops->context, service, &view);

    if (fault)
        return print_line(service && !ops->is_stalled(ops->context) ? HTTP_NOTFOUND
                                                                    : HTTP_SERVUNAVAIL,
                          fault, body);
    struct page page = wanted->print(ops, &view, body);

    view_free(&view);
    return page;
}

struct page page_print(const struct control_ops *ops, const char *path, const char *service,
                       FILE *body)
{
    if (strcmp(path, "/healthz") == 0)
        return print_health(ops, body);
    for (size_t i = 0; i < ARRAY_SIZE(view_pages); i++)
        if (strcmp(path, view_pages[i].path) == 0)
            return print_view(&view_pages[i], ops, service, body);
    return print_line(HTTP_NOTFOUND, "try /metrics, /healthz, /v1/status or /v1/config", body);
}
