#include "health/agent.h"

#include <sys/param.h>

#include "base/memory.h"
#include "core/backend.h"
#include "core/capacity.h"
#include "health/fitness.h"
#include "health/probe.h"
#include "health/replies.h"

#define TIMEOUT_MS_LEAST 1000
#define JITTER_PERCENT 10

static void on_due(struct probe *probe)
{
    const struct backend_config *config = &probe->backend->config;
    AUTO_FREE char *request =
        config->agent_send ? must_format("%s\n", config->agent_send) : must_format("%s", "");

    probe_start(probe,
                (struct probe_exchange){config->agent_port, request, strlen(request), PROBE_LINE,
                                        MAX(config->agent_interval, TIMEOUT_MS_LEAST), PROXY_NONE});
}

/* An agent that does not answer says nothing about the backend: that is what checks are for. */
static void on_result(struct probe *probe, enum probe_outcome outcome, const char *)
{
    static const char *const modes[] = {
        [AGENT_READY] = "ready", [AGENT_DRAIN] = "drain", [AGENT_MAINT] = "maint"};
    struct backend *backend = probe->backend;
    struct agent_advice before = backend->advice;

    if (outcome != PROBE_ANSWERED)
        return;
    agent_reply_apply(probe->reply.line, probe->reply.size, &backend->advice);
    if (backend->advice.mode != before.mode)
        backend_announce(backend, "its agent says %s", modes[backend->advice.mode]);
    if (backend->advice.down != before.down) {
        backend_announce(backend, "its agent says %s", backend->advice.down ? "down" : "up");
        fitness_changed(backend);
    }
    capacity_publish(backend);
}

static void on_over(struct probe *probe)
{
    probe_due_in(probe, probe->backend->config.agent_interval, JITTER_PERCENT);
}

void agent_configure(struct backend *backend)
{
    static const struct probe_role role = {on_due, on_result, on_over};
    const struct backend_config *config = &backend->config;
    bool wanted = config->agent_port && config->endpoint.port &&
                  backend->admin_state != ADMIN_REMOVED && !backend_is_host_name(backend);

    if (wanted && backend->agent) {
        probe_due_within(backend->agent, config->agent_interval);
    } else if (wanted) {
        backend->agent = probe_new(backend, &role, config->agent_interval);
    } else if (backend->agent) {
        probe_free(backend->agent);
        backend->agent = NULL;
    }
    if (!config->agent_port)
        backend->advice = AGENT_SILENT;
}
