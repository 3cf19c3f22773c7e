#include "udp/handover.h"

#include <sys/param.h>

#include "udp/relayed.h"

/* Followed by the facts, and for each held datagram by a `held_record` and its data. */
struct session_record {
    uint32_t descriptor;
    uint32_t held_count;
};

struct held_record {
    uint32_t size;
    uint32_t fragment_size;
};

void session_pack(const struct session *session, struct parcel *parcel)
{
    struct session_record record = {
        parcel_put_descriptor(parcel, session->event ? event_get_fd(session->event) : -1),
        session->held_count};

    parcel_put(parcel, &record, sizeof(record));
    parcel_put(parcel, &session->facts, sizeof(session->facts));
    for (const struct held *held = session->held; held; held = held->next) {
        struct held_record about = {held->datagram.size, held->datagram.fragment_size};

        parcel_put(parcel, &about, sizeof(about));
        if (about.size)
            parcel_put(parcel, held->data, about.size);
    }
}

void session_unpack(struct ticket *ticket, struct parcel *parcel)
{
    unsigned char *data = ticket->service->conductor->sessions.inbox->data[0];
    struct session_record record;
    struct session_facts facts;

    parcel_get(parcel, &record, sizeof(record));
    parcel_get(parcel, &facts, sizeof(facts));
    /* An older daemon keeps one time for both directions. */
    if (!facts.sent_at) {
        facts.sent_at = facts.traffic.active;
        facts.heard_at = ticket->answer_noted ? facts.traffic.active : 0;
    }
    session_attach(ticket, facts);

    int fd = parcel_get_descriptor(parcel, record.descriptor);

    if (fd >= 0)
        relayed_watch(ticket, fd);
    for (uint32_t i = 0; i < record.held_count && !parcel->damaged; i++) {
        struct held_record about;

        parcel_get(parcel, &about, sizeof(about));
        about.size = MIN(about.size, DATAGRAM_MAX);
        if (about.size)
            parcel_get(parcel, data, about.size);
        session_hold(ticket, (struct datagram){data, about.size, about.fragment_size});
    }
}
