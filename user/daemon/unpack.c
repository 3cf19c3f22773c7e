#include "daemon/handover.h"

#include "base/memory.h"
#include "core/backend_set.h"
#include "core/capacity.h"
#include "core/flood.h"
#include "core/listeners.h"
#include "core/service.h"
#include "core/ticket.h"
#include "core/udp_handover.h"
#include "daemon/records.h"
#include "relay/handover.h"

static struct backend *unpack_backend(struct service *service, struct handover *stream)
{
    struct backend_record record;

    handover_get(stream, &record, sizeof(record));

    struct backend *backend = roster_find(service, record.key);

    memcpy(backend->config.name, record.name, CONFIG_NAME_MAX);
    backend->config.multimax = record.limit;
    backend->admin_state = record.admin_state;
    backend->served = record.served;
    backend->failures = record.failures;
    backend->udp = record.udp;
    backend->answer_times = record.answer_times;
    group_set_failing(&backend->sched, record.failing);
    capacity_publish(backend);
    backend->ramp_start = record.ramp_start;
#define GET_PART(field) handover_get(stream, &backend->field, sizeof(backend->field));
    BACKEND_PARTS(GET_PART)
    if (record.answers) {
        backend->answer = (struct host_answer){must_calloc(record.answers, sizeof(struct address)),
                                               record.answers, 1};
        handover_get(stream, backend->answer.addresses, record.answers * sizeof(struct address));
    }
    return backend;
}

/* `backends` serves as the table of positions until the tickets are in. */
static void unpack_service(struct conductor *conductor, const struct config *config,
                           const struct service_config *defaults, struct handover *stream)
{
    struct service_record record;

    handover_get(stream, &record, sizeof(record));

    struct service_config settings = *service_settings_in(config, record.name, defaults);

#define GET_SETTING(field) settings.field = record.field;
    if (record.has_settings) {
        KEPT_SETTINGS(GET_SETTING)
    }

    struct service *service =
        service_new(conductor, record.index % SERVICES_MAX, record.name, &settings);

    service_publish_policy(service);
    service->admin_state = record.admin_state;
    if (!conductor->ebpf)
        memcpy(service->state->refused, record.refused, sizeof(record.refused));
    memcpy(service->refusals_logged, record.refusals_logged, sizeof(service->refusals_logged));
#define GET_TOTAL(field)                                                                           \
    handover_get(stream, &service->totals.field, sizeof(service->totals.field));
    SERVICE_TOTALS(GET_TOTAL)
    service->backends = must_calloc(record.backends, sizeof(struct backend *));
    for (uint32_t i = 0; i < record.backends; i++)
        service->backends[i] = unpack_backend(service, stream);
    if (record.proving)
        flood_go_on_proving(service);
}

static void unpack_opening(struct opening *to, struct handover *stream)
{
    struct opening_record record;
    const struct opening_record *from = &record;

    handover_get(stream, &record, sizeof(record));
    OPENING_FIELDS(COPY_FIELD)
}

/* Version 0.1.0 sends none for a hold, and no `since`. */
static void unpack_closing(struct ticket *to, const struct ticket_record *record,
                           struct handover *stream)
{
    to->closing = must_calloc(1, sizeof(*to->closing));
    if (record->has_closing || record->phase == PHASE_CONFIRMING)
        handover_get(stream, to->closing, sizeof(*to->closing));
    if (!record->has_closing)
        to->closing->since = to->closing->active = to->service->conductor->loop.now;
}

static struct sched_backend *backend_at(const struct service *service, uint32_t position)
{
    return position == NO_BACKEND ? NULL : &service->backends[position]->sched;
}

static void resume_ticket(struct ticket *ticket, const struct ticket_record *record)
{
    struct service *service = ticket->service;
    struct conductor *conductor = service->conductor;

    ticket->sched = (struct sched_ticket){.node.key = record->round,
                                          .number = record->order,
                                          .arrived = record->arrived,
                                          .client = record->client_hash,
                                          .level = record->level % QUEUE_LEVELS,
                                          .has_share = record->has_share,
                                          .director = backend_at(service, record->director),
                                          .sorter = backend_at(service, record->sorter),
                                          .state = record->sched_state,
                                          .failures = record->failures};
    sched_adopt(&service->sched, &ticket->sched);
    sched_set_ready(&service->sched, &ticket->sched, record->phase != PHASE_HANDSHAKE);
    /* A handshake's timer puts it under the flood guard's eye again. */
    ticket_enter(ticket, record->phase,
                 record->phase == PHASE_HANDSHAKE ? conductor->loop.now : record->timer);
    if (record->phase == PHASE_RELAYING)
        ticket_hasten_timer(ticket, conductor->loop.now + service->config->probe_after);
    if (record->phase == PHASE_ANSWERED)
        flood_watch(ticket);
    /* Without eBPF the counts were in the other daemon's memory. */
    if (!conductor->ebpf) {
        ticket->counts_for_client = false;
        places_add(&service->state->places, &conductor->state->places,
                   count_step(ticket->owns_place, 0));
    }
}

static void unpack_ticket(struct conductor *conductor, struct handover *stream)
{
    struct ticket_record record;
    const struct ticket_record *from = &record;

    handover_get(stream, &record, sizeof(record));
    if (stream->damaged)
        return;

    struct ticket *to = ticket_restore(conductor, record.id);

    TICKET_FIELDS(COPY_FIELD)
    if (record.back.local_port)
        ticket_adopt_port(conductor, to, &record.back,
                          record.phase < PHASE_HOLDING || record.phase == PHASE_ABSORBING ||
                              ticket_is_session(to));
    if (record.has_resting_fd) {
        to->resting_fd = handover_get_descriptor(stream, record.resting_descriptor);
        conductor->sessions.sockets++;
    }
    if (record.phase == PHASE_LINGERING) {
        ticket_linger(conductor, to, record.timer);
        return;
    }
    to->service = conductor->service_at[record.service];
    if (record.has_session)
        session_unpack(to, stream);
    if (record.has_opening) {
        ticket_begin_opening(to, record.heavy);
        unpack_opening(to->opening, stream);
    }
    if (record.has_closing || record.phase == PHASE_CONFIRMING || record.phase == PHASE_HOLDING)
        unpack_closing(to, &record, stream);
    if (record.has_relay)
        to->relay = relay_restore(&conductor->relays, stream, to);
    resume_ticket(to, &record);
    doze_if_settled(conductor, record.id);
}

const char *handover_unpack(struct conductor *conductor, const struct config *config,
                            struct handover *stream, struct handover_sockets *sockets)
{
    const struct service_config defaults = config_default_service();
    struct conductor_record record;

    handover_get(stream, &record, sizeof(record));
    if (record.ebpf != conductor->ebpf)
        return "only one of the two daemons may use eBPF";
    *sockets = (struct handover_sockets){handover_get_descriptor(stream, record.lock),
                                         handover_get_descriptor(stream, record.control),
                                         handover_get_descriptor(stream, record.http),
                                         handover_get_descriptor(stream, record.takeover)};
    for (uint32_t i = 0; i < record.services && !stream->damaged; i++)
        unpack_service(conductor, config, &defaults, stream);
    for (uint32_t i = 0; i < record.listeners && !stream->damaged; i++) {
        struct listener_record entry;

        handover_get(stream, &entry, sizeof(entry));
        listeners_inherit(conductor, &entry.endpoint,
                          handover_get_descriptor(stream, entry.descriptor), entry.state);
    }
    for (uint32_t i = 0; i < record.tickets && !stream->damaged; i++)
        unpack_ticket(conductor, stream);
    pools_relink(&conductor->tickets);
    return stream->damaged ? "its state arrived damaged" : NULL;
}
