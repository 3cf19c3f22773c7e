#include "control/page_cache.h"

#include <event2/http.h>
#include <string.h>
#include <time.h>
#include <utlist.h>

#include "base/loop.h"
#include "base/memory.h"
#include "config/text.h"

#define MICROSECONDS 1000000
#define COSTLY_MICROSECONDS 20000
#define LIFETIME_IN_COSTS 4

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
