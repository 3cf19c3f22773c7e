#include "core/proxied.h"

#include "base/proxy_header.h"
#include "core/admission.h"
#include "core/ticket.h"

bool proxied_is_expected(const struct ticket *ticket)
{
    const struct service_config *config = ticket->service->config;

    for (size_t i = 0; i < config->proxy_count; i++)
        if (prefix_contains(&config->proxies[i], &ticket->client.remote))
            return true;
    return false;
}

void proxied_await_header(struct ticket *ticket)
{
    ticket->opening->relay_reason = RELAY_REASON_PROXY;
    relay_expect_header(ticket->relay, true);
    ticket_enter(ticket, PHASE_GREETING,
                 ticket->service->conductor->loop.now + HANDSHAKE_TIMEOUT_MS);
}

void proxied_read_header(struct ticket *ticket)
{
    char bytes[PROXY_HEADER_READ_MAX];
    struct tuple named = ticket->client;
    bool ended;
    size_t size = relay_peek(ticket->relay, bytes, sizeof(bytes), &ended);
    int header = proxy_header_read(bytes, size, &named);

    if (header <= 0) {
        if (size == 0 && ended)
            admission_abandon(ticket);
        else if (header < 0 || ended || size == sizeof(bytes))
            admission_refuse(ticket, REFUSAL_PROXY_HEADER);
        return;
    }
    relay_skip(ticket->relay, (size_t)header);
    relay_expect_header(ticket->relay, false);
    ticket->client.remote = named.remote;
    ticket->client.remote_port = named.remote_port;
    ticket->opening->destination = (struct endpoint){named.local, named.local_port, 0};
    ticket->opening->greeted = true;
    ticket_enter(ticket, PHASE_WAITING, NEVER);
    /* A proxy's own check closes here, and no later event would say so. */
    if (ended && size == (size_t)header)
        admission_abandon(ticket);
    else
        admission_on_known_client(ticket);
}

void proxied_on_timer(struct ticket *ticket)
{
    admission_refuse(ticket, REFUSAL_PROXY_HEADER);
}

void proxied_send_header(const struct ticket *ticket, enum proxy_version version)
{
    struct tuple client = ticket->client;
    char header[PROXY_HEADER_WRITE_MAX];

    if (version == PROXY_NONE)
        return;
    if (ticket->opening->greeted) {
        client.local = ticket->opening->destination.address;
        client.local_port = ticket->opening->destination.port;
    }
    relay_send_first(ticket->relay, header, proxy_header_write(version, &client, header));
}
