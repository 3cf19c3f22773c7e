#include "control/pages.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/loop.h"
#include "base/memory.h"
#include "config/text.h"
#include "control/metrics.h"
#include "control/status.h"

#define MICROSECONDS 1000000
#define COSTLY_MICROSECONDS 20000
#define LIFETIME_IN_COSTS 4

static struct page print_line(int code, const char *text, FILE *body)
{
    AUTO_FREE char *safe = text_ascii(text);

    fprintf(body, "%s\n", safe);
    return (struct page){code, PLAIN_TEXT};
}

static struct page print_view(const char *path, const struct view *view, const char *instance,
                              FILE *body)
{
    struct json_writer members = {};

    if (strcmp(path, "/metrics") == 0) {
        metrics_print(view, body);
        return (struct page){HTTP_OK, "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (strcmp(path, "/v1/status") == 0)
        status_write(&members, view, instance, false);
    else
        status_write_capacity(&members, view);
    fprintf(body, "{%s}\n", members.text);
    free(members.text);
    return (struct page){HTTP_OK, "application/json"};
}

struct page page_print(const struct control_ops *ops, const char *path, const char *service,
                       FILE *body)
{
    bool health = strcmp(path, "/healthz") == 0;
    struct view view;

    if (!health && strcmp(path, "/metrics") != 0 && strcmp(path, "/v1/status") != 0 &&
        strcmp(path, "/v1/config") != 0)
        return print_line(HTTP_NOTFOUND, "try /metrics, /healthz, /v1/status or /v1/config", body);
    /* For every page, since waiting for a stalled scheduler would hold up /healthz too. */
    if (ops->is_stalled(ops->context))
        return print_line(HTTP_SERVUNAVAIL, "the scheduler is stalled", body);
    if (health)
        return ops->is_draining(ops->context) ? print_line(HTTP_SERVUNAVAIL, "draining", body)
                                              : print_line(HTTP_OK, "ok", body);
    AUTO_FREE char *fault = ops->view(ops->context, service, &view);

    if (fault)
        return print_line(service && !ops->is_stalled(ops->context) ? HTTP_NOTFOUND
                                                                    : HTTP_SERVUNAVAIL,
                          fault, body);
    struct page page = print_view(path, &view, ops->instance->name, body);

    view_free(&view);
    return page;
}

struct cached_page {
    struct page_cache *cache;
    char *path;
    struct page page;
    struct evbuffer *body;
    struct event *expiry;
    struct cached_page *next;
};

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
    uint64_t start = clock_microseconds(CLOCK_THREAD_CPUTIME_ID);
    AUTO_FREE char *text = NULL;
    FILE *out = must_open_text(&text);
    struct page page = page_print(cache->ops, path, service, out);

    fclose(out);
    evbuffer_add(body, text, strlen(text));
    uint64_t cost = clock_microseconds(CLOCK_THREAD_CPUTIME_ID) - start;

    if (!service && page.code == HTTP_OK && cost >= COSTLY_MICROSECONDS)
        keep(cache, path, page, body, (int64_t)(LIFETIME_IN_COSTS * cost));
    return page;
}

void page_cache_clear(struct page_cache *cache)
{
    while (cache->pages)
        forget(cache, cache->pages);
}
