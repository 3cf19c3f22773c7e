/* What each HTTP path answers, without I/O. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "control/ops.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct page {
    int code;
    const char *content_type;
};

/* `service` narrows a page to one service, and may be NULL. */
struct page page_print(const struct control_ops *ops, const char *path, const char *service,
                       FILE *body);

/*
 * With thousands of backends a page takes long to make. Such a page is served again for a few times
 * that long, so that a crowd asking for it cannot keep the thread from /healthz and the operator.
 */
struct page_cache {
    struct event_base *base;
    const struct control_ops *ops;
    struct cached_page *pages; /* NULL at the start */
};

/* As page_print(). */
struct page page_cache_fetch(struct page_cache *cache, const char *path, const char *service,
                             struct evbuffer *body);
void page_cache_clear(struct page_cache *cache);
