/* What a joined relay's sockets say of its two peers. Any thread may be carrying it meanwhile. */
#include <linux/sockios.h>
#include <sys/param.h>

#include "relay/state.h"

#define UNANSWERED_LEAST 3

uint16_t relay_longest_answer(const struct relay *relay)
{
    return relay->longest_answer;
}

void relay_report_changes(struct relay *relay)
{
    relay->wants_news = true;
}

/* A send buffer holds megabytes, which a slow reader may take minutes to empty. */
static uint64_t last_delivery(struct relay_end *end, uint64_t now)
{
    struct tcp_info info = relay_end_info(end);

    if (info.tcpi_state)
        return info.tcpi_retransmits ? 0 : now - MIN(now, info.tcpi_last_data_sent);

    int before = end->last_queued;

    end->last_queued = relay_end_queued(end, SIOCOUTQ);
    return end->last_queued && end->last_queued != before ? now : 0;
}

void relay_note_progress(struct relay *relay)
{
    uint64_t now = *relay->relays->now;
    uint64_t to_client = last_delivery(&relay->client, now);
    uint64_t to_backend = last_delivery(&relay->backend, now);
    uint64_t active = relay->active;

    if (MAX(to_client, to_backend) > active)
        atomic_compare_exchange_strong(&relay->active, &active, MAX(to_client, to_backend));
}

enum relay_side relay_closed_side(const struct relay *relay)
{
    if (relay->backend_closed == relay->client_closed)
        return RELAY_NEITHER;
    return relay->backend_closed ? RELAY_BACKEND : RELAY_CLIENT;
}

bool relay_is_acknowledged(const struct relay *relay)
{
    return !relay_end_queued(&relay->client, SIOCOUTQ) &&
           !relay_end_queued(&relay->backend, SIOCOUTQ);
}

/* Not TCP_USER_TIMEOUT, which also cuts off a live peer that keeps its window shut. */
static uint32_t silence_of(const struct relay_end *end)
{
    struct tcp_info info = relay_end_info(end);

    if (MAX(info.tcpi_retransmits, info.tcpi_probes) < UNANSWERED_LEAST)
        return 0;
    return MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
}

struct relay_silence relay_silence(const struct relay *relay)
{
    return (struct relay_silence){silence_of(&relay->client), silence_of(&relay->backend)};
}
