/* What each HTTP path answers, without I/O. */
#pragma once

#include "control/ops.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct page {
    int code;
    const char *content_type;
};

/* `service` narrows a page to one service, and may be NULL. */
struct page page_print(const struct control_ops *ops, const char *path, const char *service,
                       FILE *body);
