#include "health/check.h"

#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"
#include "core/backend.h"
#include "core/fleet_shares.h"
#include "core/service.h"
#include "health/dns.h"
#include "health/fitness.h"
#include "health/probe.h"
#include "health/replies.h"

#define HTTP_PORT 80
/* Clients are waiting for a first result that the gateway was unable to get. */
#define FIRST_RETRY_MS 100

static bool uses_own_port(const struct backend_config *config)
{
    return !config->check_port || config->check_port == ntohs(config->endpoint.port);
}

static bool needs_slot(const struct backend_config *config)
{
    return config->check.kind != CHECK_TCP && uses_own_port(config);
}

static uint32_t interval_of(const struct backend *backend)
{
    const struct backend_config *config = &backend->config;

    return backend->fitness.down && config->check_down_interval ? config->check_down_interval
                                                                : config->check_interval;
}

static char *http_host(const struct backend_config *config)
{
    struct endpoint endpoint = config->endpoint;

    if (!uses_own_port(config))
        endpoint.port = htons((uint16_t)config->check_port);
    if (config->check_host || config->socket_path)
        return must_format("%s", config->check_host ? config->check_host : "localhost");
    if (!config->host)
        return must_format("%s", endpoint_text(&endpoint).text);
    return ntohs(endpoint.port) == HTTP_PORT
               ? must_format("%s", config->host)
               : must_format("%s:%u", config->host, ntohs(endpoint.port));
}

static void begin_http(struct probe *probe)
{
    const struct backend_config *config = &probe->backend->config;
    AUTO_FREE char *host = http_host(config);
    AUTO_FREE char *request = must_format("GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: penstock\r\n"
                                          "Connection: close\r\n\r\n",
                                          config->check.path, host);

    probe_start(probe,
                (struct probe_exchange){config->check_port, request, strlen(request),
                                        PROBE_HTTP_STATUS, config->check_timeout,
                                        uses_own_port(config) ? config->send_proxy : PROXY_NONE});
}

static void begin_handshake(struct probe *probe)
{
    const struct backend_config *config = &probe->backend->config;

    probe_start(probe, (struct probe_exchange){config->check_port, "", 0, PROBE_SYN_ACK,
                                               config->check_timeout, PROXY_NONE});
}

static void begin_dns(struct probe *probe)
{
    const struct backend_config *config = &probe->backend->config;
    char query[DNS_QUERY_MAX];
    int size = dns_query_write(config->check.path, (uint16_t)arc4random(), query);

    if (size < 0) {
        fitness_checked(probe->backend, "the name does not fit in a DNS query", true);
        probe_finish(probe);
        return;
    }
    probe_start(probe, (struct probe_exchange){config->check_port, query, (size_t)size,
                                               PROBE_DATAGRAM, config->check_timeout, PROXY_NONE});
}

static void begin(struct probe *probe)
{
    if (probe->backend->config.check.kind == CHECK_DNS)
        begin_dns(probe);
    else if (probe->backend->config.check.kind == CHECK_HTTP)
        begin_http(probe);
    else
        begin_handshake(probe);
}

static void set_starved(struct probe *probe, bool starved)
{
    struct service *service = probe->backend->service;

    if (starved == (probe->starved_since != 0))
        return;
    if (starved)
        DL_APPEND(service->starved, probe);
    else
        DL_DELETE(service->starved, probe);
    probe->starved_since = starved ? service->conductor->loop.now : 0;
    service_unsettle(service);
}

/* By the configured limit: a lower one that is in force is a choice, and not the backend's bound.
 */
static bool has_room(const struct backend *backend)
{
    const struct sched_group *group = backend->sched.group;

    return backend->sched.running < MIN(backend->config.multimax,
                                        share_cap(backend->service->conductor, &backend->share)) &&
           group->running < group->total_limit;
}

static void note_room(struct probe *probe)
{
    probe->full_since = 0;
    probe->backend->evidence.walk = 0;
}

static void note_full(struct probe *probe)
{
    struct backend *backend = probe->backend;
    uint64_t now = backend->service->conductor->loop.now;

    if (!probe->full_since)
        probe->full_since = now;
    if (now - probe->full_since >= backend->config.check_stall)
        fitness_look_for_hang(backend);
}

static void begin_on_slot(struct probe *probe)
{
    note_room(probe);
    set_starved(probe, false);
    probe->backend->check_has_slot = true;
    group_add_running(&probe->backend->sched, +1);
    begin(probe);
}

static void release_slot(struct backend *backend)
{
    if (!backend->check_has_slot)
        return;
    backend->check_has_slot = false;
    group_add_running(&backend->sched, -1);
    service_unsettle(backend->service);
}

/* A DNS server that gets no TCP from its clients need not take any from the gateway. */
static bool takes_tcp(const struct backend *backend)
{
    const struct service_config *service = backend->service->config;

    for (size_t i = 0; i < service->listen_count; i++)
        if (!service->listens[i].udp)
            return true;
    return backend->config.check.kind == CHECK_HTTP;
}

static void on_due(struct probe *probe)
{
    struct backend *backend = probe->backend;
    bool full = uses_own_port(&backend->config) && !has_room(backend);

    if (full)
        note_full(probe);
    else
        note_room(probe);
    set_starved(probe, full && needs_slot(&backend->config));
    if (!needs_slot(&backend->config)) {
        begin(probe);
    } else if (!full) {
        begin_on_slot(probe);
    } else if (takes_tcp(backend)) {
        begin_handshake(probe);
    } else {
        backend->fitness.too_full = fitness_awaits_check(backend);
        probe_due_in(probe, interval_of(backend), 0);
    }
}

static const char *answer_fault(const struct probe *probe, char text[HEALTH_DETAIL_SIZE])
{
    const struct reply *reply = &probe->reply;
    struct span passing = probe->backend->config.check_status;

    if (probe->exchange.wants == PROBE_SYN_ACK)
        return NULL;
    if (probe->exchange.wants == PROBE_DATAGRAM)
        return dns_answer_fault(probe->request, probe->exchange.request_size, reply->line,
                                reply->size);

    int status = http_reply_status(reply->line, reply->size);

    if (status < 0)
        return "the answer is not HTTP";
    snprintf(text, HEALTH_DETAIL_SIZE, "HTTP status %d", status);
    return (uint32_t)status < passing.least || (uint32_t)status > passing.most ? text : NULL;
}

/* A full accept queue drops SYNs, but a backend that has taken a client meanwhile is only busy. */
static bool was_busy(const struct probe *probe)
{
    const struct backend *backend = probe->backend;

    return uses_own_port(&backend->config) && backend->fitness.connects.succeeded_at > probe->began;
}

static void on_result(struct probe *probe, enum probe_outcome outcome, const char *fault)
{
    struct backend *backend = probe->backend;
    struct fitness *fitness = &backend->fitness;
    char text[HEALTH_DETAIL_SIZE];

    if (outcome == PROBE_SKIPPED && !fitness->down)
        snprintf(fitness->detail, sizeof(fitness->detail), "the gateway cannot check: %s", fault);
    if (outcome == PROBE_SKIPPED || (outcome == PROBE_IGNORED && was_busy(probe)))
        return;
    if (outcome == PROBE_ANSWERED)
        fault = answer_fault(probe, text);
    /* A hung process's kernel still answers SYNs. */
    if (probe->starved_since || (fitness->hung && probe->full_since))
        fitness_handshake_checked(backend, fault);
    else
        fitness_checked(backend, fault, outcome == PROBE_ANSWERED || outcome == PROBE_UNANSWERED);
}

static void hurry_if_room(struct probe *probe)
{
    if (probe && probe->starved_since && has_room(probe->backend))
        probe_due_within(probe, 0);
}

static void on_over(struct probe *probe)
{
    struct backend *backend = probe->backend;
    bool urgent = fitness_awaits_check(backend) && !backend->fitness.too_full;

    release_slot(backend);
    probe_due_in(probe, MIN(interval_of(backend), urgent ? FIRST_RETRY_MS : UINT32_MAX),
                 backend->config.check_jitter);
    hurry_if_room(probe);
    hurry_if_room(backend->service->starved);
}

void check_offer_slot(struct backend *backend)
{
    struct service *service = backend ? backend->service : NULL;

    if (!service || !service->starved)
        return;
    if (backend->check && backend->check->starved_since && has_room(backend)) {
        begin_on_slot(backend->check);
        return;
    }

    /* Under TotalMultiMax, any director's slot will do. The rest get their turn at the next. */
    struct probe *first = service->starved;

    if (has_room(first->backend)) {
        begin_on_slot(first);
    } else {
        DL_DELETE(service->starved, first);
        DL_APPEND(service->starved, first);
    }
}

static uint32_t method_of(const struct backend_config *config)
{
    AUTO_FREE char *text = must_format("%d %u %s %s", config->check.kind, config->check_port,
                                       config->check.path ? config->check.path : "",
                                       config->check_host ? config->check_host : "");

    return (uint32_t)hash_bytes(text, strlen(text)) | 1;
}

static void stop(struct backend *backend)
{
    set_starved(backend->check, false);
    release_slot(backend);
    probe_free(backend->check);
    backend->check = NULL;
}

void check_configure(struct backend *backend)
{
    static const struct probe_role role = {on_due, on_result, on_over};
    struct fitness *fitness = &backend->fitness;
    bool wanted = backend->config.check.kind != CHECK_NONE &&
                  config_has_address(&backend->config) && backend->admin_state != ADMIN_REMOVED &&
                  !backend_is_host_name(backend);
    uint32_t method = wanted ? method_of(&backend->config) : 0;

    /* What another check found does not vouch for the backend. */
    if (fitness->method && fitness->method != method) {
        fitness->checked = fitness->too_full = false;
        if (backend->check)
            stop(backend);
    }
    fitness->method = method;
    if (wanted && backend->check) {
        probe_due_within(backend->check, interval_of(backend));
        hurry_if_room(backend->check);
    } else if (wanted) {
        backend->check = probe_new(backend, &role, interval_of(backend));
    }
    if (backend->config.check.kind == CHECK_NONE && !backend_is_host_name(backend))
        *fitness = (struct fitness){.checks_failed = fitness->checks_failed,
                                    .connects = fitness->connects};
}
