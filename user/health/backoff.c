#include "health/backoff.h"

#include <errno.h>
#include <sys/param.h>

#include "core/backend.h"
#include "core/capacity.h"
#include "core/service.h"

#define BUSY_PAUSE_MS 5
#define SHORTAGE_PAUSE_MS 50
#define FAILURE_PAUSE_MS_LEAST 10
#define FAILURE_PAUSE_MS_MOST 250

static void pause_for(struct backend *backend, uint64_t length)
{
    backend->fitness.connects.paused_until = backend->service->conductor->loop.now + length;
    capacity_publish(backend);
}

bool backoff_after_failure(struct backend *backend, uint64_t since)
{
    struct connect_history *connects = &backend->fitness.connects;
    struct sched_group *group = backend->sched.group;
    uint64_t now = backend->service->conductor->loop.now;

    if (connects->loops)
        return false;
    if (!connects->failing_since)
        connects->failing_since = since;
    group->patient_until = MAX(group->patient_until,
                               connects->failing_since + backend->service->config->connect_timeout);

    /* Failed connects will put a checked backend down, and its check will bring it back. */
    if (now >= group->patient_until && !(backend->check && backend->config.check_passive))
        return false;
    pause_for(backend, MIN(FAILURE_PAUSE_MS_LEAST + (now - connects->failing_since) / 2,
                           FAILURE_PAUSE_MS_MOST));
    return true;
}

void backoff_after_busy(struct backend *backend)
{
    pause_for(backend, BUSY_PAUSE_MS);
}

void backoff_after_shortage(struct backend *backend, int error)
{
    uint64_t now = backend->service->conductor->loop.now;
    bool lacks_port = error == -EADDRNOTAVAIL || error == -EADDRINUSE || error == -EAGAIN;

    if (now >= backend->quiet_until) {
        backend->quiet_until = now + LOG_QUIET_MS;
        backend_announce(backend, "clients wait, since the gateway cannot connect: %s",
                         lacks_port ? "it has no free source port, or no Source address"
                                    : strerror(-error));
    }
    pause_for(backend, SHORTAGE_PAUSE_MS);
}
