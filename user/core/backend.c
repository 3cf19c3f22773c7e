#include "core/backend.h"

#include <stdarg.h>

#include "base/memory.h"

uint32_t backend_tag(const char *name)
{
    unsigned hash;

    HASH_FNV(name, strlen(name), hash);
    return hash ? hash : 1;
}

struct backend_name backend_name(const struct backend *backend)
{
    struct backend_name full;

    snprintf(full.text, sizeof(full.text), "%s/%s", backend->service->config->name,
             backend->config.name);
    return full;
}

struct backend *backend_of_sched(struct sched_backend *sched)
{
    return sched ? CONTAINER_OF(sched, struct backend, sched) : NULL;
}

bool backend_is_host_name(const struct backend *backend)
{
    return backend->config.host && !backend->key.endpoint.port;
}

void backend_announce(const struct backend *backend, const char *format, ...)
{
    char text[NOTICE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    announce(&backend->service->conductor->event_queue, "health", backend_name(backend).text,
             "%s%s%s", backend->parent ? endpoint_text(&backend->config.endpoint).text : "",
             backend->parent ? " " : "", text);
}
