#include "relay/handover.h"

#include "base/memory.h"
#include "relay/workers.h"

#define SOCKET_FIELDS(X) X(bytes) X(hung_up) X(urgent) X(got_fin) X(broken) X(drained) X(shut)

/* Append only. */
struct end_record {
    uint64_t bytes;
    uint32_t descriptor;
    uint32_t pending;
    bool hung_up, urgent, got_fin, broken, drained, shut;
    uint8_t padding[2];
    bool pending_is_urgent;
};

struct relay_record {
    uint64_t active;
    uint32_t stage;
    bool client_spoke_last;
    uint8_t padding[3];
    uint64_t absorb_until;
    uint16_t longest_answer;
};

static void pack_end(struct relay_end *end, struct handover *stream)
{
    struct pump *outflow = &end->outflow;

    pump_empty_pipe(outflow, &end->relay->relays->supplies);

#define PACK(field) .field = end->socket.field,
    struct end_record record = {.descriptor = handover_put_descriptor(stream, end->socket.fd),
                                .pending = outflow->size,
                                .pending_is_urgent = outflow->urgent,
                                SOCKET_FIELDS(PACK)};

    handover_put(stream, &record, sizeof(record));
    if (record.pending)
        handover_put(stream, outflow->pending + outflow->offset, record.pending);
}

static void unpack_end(struct relay_end *end, struct handover *stream)
{
    struct end_record record;

    handover_get(stream, &record, sizeof(record));
#define UNPACK(field) .field = record.field,
    end->socket = (struct pump_end){.fd = handover_get_descriptor(stream, record.descriptor),
                                    .readable = record.broken,
                                    SOCKET_FIELDS(UNPACK)};
    if (record.pending) {
        end->outflow = (struct pump){.pending = must_calloc(record.pending, 1),
                                     .size = record.pending,
                                     .urgent = record.pending_is_urgent};
        handover_get(stream, end->outflow.pending, record.pending);
    }
    stream->damaged |=
        end->socket.fd >= 0 && io_loop_watch(&end->relay->relays->workers->main_loop, end);
}

void relay_save(struct relay *relay, struct handover *stream)
{
    workers_recall(relay);

    struct relay_record record = {.active = relay->active,
                                  .stage = relay->stage,
                                  .client_spoke_last = relay->client_spoke_last,
                                  .absorb_until = relay->absorb_until,
                                  .longest_answer = relay->longest_answer};

    handover_put(stream, &record, sizeof(record));
    pack_end(&relay->client, stream);
    pack_end(&relay->backend, stream);
}

struct relay *relay_restore(struct relays *relays, struct handover *stream, void *owner)
{
    struct relay *relay = relay_new(relays, owner);
    struct relay_record record;

    handover_get(stream, &record, sizeof(record));
    relay->active = record.active;
    relay->stage = record.stage;
    relay->holds_acks = true;
    relay->reports_changes = true;
    relay->absorb_until = record.absorb_until;
    relay->longest_answer = record.longest_answer;
    relay->client_spoke_last = record.client_spoke_last;
    unpack_end(&relay->client, stream);
    unpack_end(&relay->backend, stream);
    relay->client_closed = relay->backend.socket.shut;
    relay->backend_closed = relay->client.socket.shut;
    relay->changed = relay->client.socket.shut;
    return relay;
}
