#include "control/pages.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/loop.h"
#include "config/json.h"
#include "control/metrics.h"
#include "control/status.h"

#define STALLED_TEXT "the scheduler is stalled"
#define MICROSECONDS 1000000
#define COSTLY_MICROSECONDS 20000
#define LIFETIME_IN_COSTS 4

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

struct cached_page {
    struct page_cache *cache;
    char *path;
    struct page page;
    struct evbuffer *body;
    struct event *expiry;
    struct cached_page *next;
};

static int64_t thread_microseconds(void)
{
    return (int64_t)clock_microseconds(CLOCK_THREAD_CPUTIME_ID);
}

static void forget(struct page_cache *cache, struct cached_page *cached)
{
    LL_DELETE(cache->pages, cached);
    event_free(cached->expiry);
    evbuffer_free(cached->body);
    free(cached->path);
    free(cached);
}

static void on_expiry(evutil_socket_t, short, void *argument)
{
    struct cached_page *cached = argument;

    forget(cached->cache, cached);
}

/* Replies refer to the cached body, which lives until the last of them has gone. */
static void keep(struct page_cache *cache, const char *path, struct page page,
                 struct evbuffer *body, int64_t lifetime)
{
    struct cached_page *cached = must_calloc(1, sizeof(*cached));

    *cached =
        (struct cached_page){.cache = cache,
                             .path = must_format("%s", path),
                             .page = page,
                             .body = must_exist(evbuffer_new()),
                             .expiry = must_exist(evtimer_new(cache->base, on_expiry, cached))};
    evbuffer_add_buffer(cached->body, body);
    evbuffer_add_buffer_reference(body, cached->body);
    event_base_update_cache_time(cache->base);
    evtimer_add(cached->expiry,
                &((struct timeval){lifetime / MICROSECONDS, lifetime % MICROSECONDS}));
    LL_PREPEND(cache->pages, cached);
}

struct page page_cache_fetch(struct page_cache *cache, const char *path, const char *service,
                             struct evbuffer *body)
{
    for (struct cached_page *cached = cache->pages; cached && !service; cached = cached->next) {
        if (strcmp(cached->path, path) == 0) {
            evbuffer_add_buffer_reference(body, cached->body);
            return cached->page;
        }
    }
    int64_t start = thread_microseconds();
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = must_open_text(&text, &size);
    struct page page = page_print(cache->ops, path, service, out);

    fclose(out);
    evbuffer_add(body, text, size);
    int64_t cost = thread_microseconds() - start;

    if (!service && page.code == HTTP_OK && cost >= COSTLY_MICROSECONDS)
        keep(cache, path, page, body, LIFETIME_IN_COSTS * cost);
    return page;
}

void page_cache_clear(struct page_cache *cache)
{
    while (cache->pages)
        forget(cache, cache->pages);
}
