#include "health/check.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"
#include "health/dns.h"

#define HTTP_PORT 80
#define AGENT_TIMEOUT_MS_LEAST 1000

bool check_uses_own_port(const struct backend_config *config)
{
    return !config->check_port || config->check_port == ntohs(config->endpoint.port);
}

uint32_t check_method(const struct backend_config *config)
{
    AUTO_FREE char *text = must_format("%d %u %s %s", config->check.kind, config->check_port,
                                       config->check.path ?: "", config->check_host ?: "");

    return (uint32_t)hash_bytes(text, strlen(text)) | 1;
}

static char *http_host(const struct backend_config *config)
{
    struct endpoint endpoint = config->endpoint;

    if (!check_uses_own_port(config))
        endpoint.port = htons((uint16_t)config->check_port);
    if (config->check_host || config->socket_path)
        return must_format("%s", config->check_host ?: "localhost");
    if (!config->host)
        return must_format("%s", endpoint_text(&endpoint).text);
    return ntohs(endpoint.port) == HTTP_PORT
               ? must_format("%s", config->host)
               : must_format("%s:%u", config->host, ntohs(endpoint.port));
}

static void start_http(struct monitor *monitor, struct monitor_target target,
                       const struct backend_config *config)
{
    AUTO_FREE char *host = http_host(config);
    AUTO_FREE char *request = must_format("GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: penstock\r\n"
                                          "Connection: close\r\n\r\n",
                                          config->check.path, host);

    monitor_start(
        monitor, target,
        (struct monitor_exchange){config->check_port, request, strlen(request), MONITOR_HTTP_STATUS,
                                  config->check_timeout,
                                  check_uses_own_port(config) ? config->send_proxy : PROXY_NONE});
}

static void start_dns(struct monitor *monitor, struct monitor_target target,
                      const struct backend_config *config)
{
    char query[DNS_QUERY_MAX];
    int size = dns_query_write(config->check.path, (uint16_t)arc4random(), query);

    if (size < 0)
        monitor_conclude(monitor, MONITOR_UNANSWERED, "the name does not fit in a DNS query");
    else
        monitor_start(monitor, target,
                      (struct monitor_exchange){config->check_port, query, (size_t)size,
                                                MONITOR_DATAGRAM, config->check_timeout,
                                                PROXY_NONE});
}

void check_start_handshake(struct monitor *monitor, struct monitor_target target,
                           const struct backend_config *config)
{
    monitor_start(monitor, target,
                  (struct monitor_exchange){config->check_port, "", 0, MONITOR_SYN_ACK,
                                            config->check_timeout, PROXY_NONE});
}

void check_start(struct monitor *monitor, struct monitor_target target,
                 const struct backend_config *config)
{
    if (config->check.kind == CHECK_DNS)
        start_dns(monitor, target, config);
    else if (config->check.kind == CHECK_HTTP)
        start_http(monitor, target, config);
    else
        check_start_handshake(monitor, target, config);
}

void check_start_agent(struct monitor *monitor, struct monitor_target target,
                       const struct backend_config *config)
{
    AUTO_FREE char *request =
        must_format("%s%s", config->agent_send ?: "", config->agent_send ? "\n" : "");

    monitor_start(
        monitor, target,
        (struct monitor_exchange){config->agent_port, request, strlen(request), MONITOR_LINE,
                                  MAX(config->agent_interval, AGENT_TIMEOUT_MS_LEAST), PROXY_NONE});
}

const char *check_fault(const struct monitor *monitor, const struct backend_config *config,
                        char text[HEALTH_DETAIL_SIZE])
{
    const struct reply *reply = &monitor->reply;

    if (monitor->exchange.wants == MONITOR_SYN_ACK)
        return NULL;
    if (monitor->exchange.wants == MONITOR_DATAGRAM)
        return dns_answer_fault(monitor->request, monitor->exchange.request_size, reply->line,
                                reply->size);

    int status = http_reply_status(reply->line, reply->size);

    if (status < 0)
        return "the answer is not HTTP";
    snprintf(text, HEALTH_DETAIL_SIZE, "HTTP status %d", status);
    return (uint32_t)status < config->check_status.least ||
                   (uint32_t)status > config->check_status.most
               ? text
               : NULL;
}
