#include "core/udp_handover.h"

#include <event2/event.h>
#include <sys/param.h>

#include "core/udp_relayed.h"

/* Followed by the facts, and for each held datagram by a `held_record` and its data. */
struct session_record {
    uint32_t descriptor;
    uint32_t held_count;
};

struct held_record {
    uint32_t size;
    uint32_t fragment_size;
};

void session_save(const struct session *session, struct handover *stream)
{
    struct session_record record = {
        handover_put_descriptor(stream, session->event ? event_get_fd(session->event) : -1),
        session->held_count};

    handover_put(stream, &record, sizeof(record));
    handover_put(stream, &session->facts, sizeof(session->facts));
    for (const struct held *held = session->held; held; held = held->next) {
        struct held_record about = {held->datagram.size, held->datagram.fragment_size};

        handover_put(stream, &about, sizeof(about));
        if (about.size)
            handover_put(stream, held->data, about.size);
    }
}

void session_restore(struct ticket *ticket, struct handover *stream)
{
    unsigned char *data = ticket->service->all->sessions->inbox->data[0];
    struct session_record record;
    struct session_facts facts;

    handover_get(stream, &record, sizeof(record));
    handover_get(stream, &facts, sizeof(facts));
    /* An older daemon keeps one time for both directions. */
    if (!facts.sent_at) {
        facts.sent_at = facts.traffic.active;
        facts.heard_at = ticket->answer_noted ? facts.traffic.active : 0;
    }
    session_attach(ticket, facts);

    int fd = handover_get_descriptor(stream, record.descriptor);

    if (fd >= 0)
        relayed_watch(ticket, fd);
    for (uint32_t i = 0; i < record.held_count && !stream->damaged; i++) {
        struct held_record about;

        handover_get(stream, &about, sizeof(about));
        about.size = MIN(about.size, DATAGRAM_MAX);
        if (about.size)
            handover_get(stream, data, about.size);
        session_hold(ticket, (struct datagram){data, about.size, about.fragment_size});
    }
}
