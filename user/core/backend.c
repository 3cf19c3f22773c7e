#include "core/backend.h"

#include <stdarg.h>

#include <penstock/answers.h>

#include "core/service.h"

struct backend_name backend_name(const struct backend *backend)
{
    struct backend_name full;

    snprintf(full.text, sizeof(full.text), "%s/%s", backend->service->config->name,
             backend->config.name);
    return full;
}

void backend_note_answer(struct backend *backend, uint16_t longest_answer)
{
    if (longest_answer)
        answer_times_add(&backend->answer_times, (longest_answer - 1ULL) * ANSWER_UNIT_MS,
                         backend->service->loop->now);
}

void backend_announce(const struct backend *backend, const char *format, ...)
{
    char text[NOTICE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    announce(backend->service->events, "health", backend_name(backend).text, "%s%s%s",
             backend->parent ? endpoint_text(&backend->config.endpoint).text : "",
             backend->parent ? " " : "", text);
}
