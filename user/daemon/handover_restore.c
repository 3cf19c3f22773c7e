#include "daemon/handover.h"

#include "core/backend_set.h"
#include "core/capacity.h"
#include "core/udp_relayed.h"
#include "relay/handover.h"

static struct backend *restore_backend(struct service *service, struct handover *stream)
{
    struct backend_record record;

    handover_get(stream, &record, sizeof(record));

    struct backend *backend = backend_set_find(service, record.key);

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
                                               record.answers};
        backend->answer_changes = 1;
        handover_get(stream, backend->answer.addresses, record.answers * sizeof(struct address));
    }
    return backend;
}

/* `backends` serves as the table of positions until the tickets are in. */
static void restore_service(struct conductor *conductor, const struct config *config,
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
        service_new(&conductor->services, record.index % SERVICES_MAX, record.name, &settings);

    service_publish_policy(service);
    service->admin_state = record.admin_state;
    if (conductor->datapath.programs.unavailable)
        memcpy(service->state->refused, record.refused, sizeof(record.refused));
    memcpy(service->refusals_logged, record.refusals_logged, sizeof(service->refusals_logged));
#define GET_TOTAL(field)                                                                           \
    handover_get(stream, &service->totals.field, sizeof(service->totals.field));
    SERVICE_TOTALS(GET_TOTAL)
    service->backends = must_calloc(record.backends, sizeof(struct backend *));
    for (uint32_t i = 0; i < record.backends; i++)
        service->backends[i] = restore_backend(service, stream);
    if (record.proving)
        flood_go_on_proving(service);
}

static void restore_handshake(struct handshake *to, struct handover *stream)
{
    struct handshake_record record;
    const struct handshake_record *from = &record;

    handover_get(stream, &record, sizeof(record));
    HANDSHAKE_FIELDS(COPY_FIELD)
}

static void restore_session(struct ticket *ticket, struct handover *stream)
{
    unsigned char *data = ticket->service->all->sessions->inbox->data[0];
    struct session_record record;
    struct session_state state;

    handover_get(stream, &record, sizeof(record));
    handover_get(stream, &state, sizeof(state));
    /* An older daemon keeps one time for both directions. */
    if (!state.sent_at) {
        state.sent_at = state.traffic.active;
        state.heard_at = ticket->answer_noted ? state.traffic.active : 0;
    }
    session_attach(ticket, state);

    int fd = handover_get_descriptor(stream, record.descriptor);

    if (fd >= 0)
        relayed_watch(ticket, fd);
    for (uint32_t i = 0; i < record.buffered_count && !stream->damaged; i++) {
        struct datagram_record about;

        handover_get(stream, &about, sizeof(about));
        about.size = MIN(about.size, DATAGRAM_MAX);
        if (about.size)
            handover_get(stream, data, about.size);
        session_buffer(ticket, (struct datagram){data, about.size, about.fragment_size});
    }
}

/* Version 0.1.0 sends none for a hold, and no `since`. */
static void restore_closing(struct ticket *to, const struct ticket_record *record,
                            struct handover *stream)
{
    to->closing = must_calloc(1, sizeof(*to->closing));
    if (record->has_closing || record->phase == STORED_CONFIRMING)
        handover_get(stream, to->closing, sizeof(*to->closing));
    if (!record->has_closing)
        to->closing->since = to->closing->active = to->service->loop->now;
}

static struct sched_backend *backend_at(const struct service *service, uint32_t position)
{
    return !service || position == NO_BACKEND ? NULL : &service->backends[position]->sched;
}

static enum phase phase_of(const struct ticket_record *record)
{
#define AS_PHASE(phase, stored) [STORED_##stored] = PHASE_##phase,
    static const uint8_t phases[UINT8_MAX + 1] = {STORED_PHASES(AS_PHASE)};
    static const uint8_t udp_phases[UINT8_MAX + 1] = {STORED_UDP_PHASES(AS_PHASE)};

    return (pool_kind_of(&record->client) == POOL_UDP ? udp_phases[record->phase] : 0)
               ?: phases[record->phase];
}

static struct ticket known_from(const struct ticket_record *from, struct service *service,
                                struct handover *stream)
{
    struct ticket known = {.service = service};
    struct ticket *to = &known;

    TICKET_FIELDS(COPY_FIELD, RESTORE_FROM)
    known.sched.level %= QUEUE_LEVELS;
    known.sched.director = backend_at(service, from->director);
    known.sched.sorter = backend_at(service, from->sorter);
    /* A connection frees its port once the backend has let go. A session's lingers with it. */
    known.owns_port = pool_kind_of(&from->client) == POOL_UDP ||
                      (from->phase != STORED_HOLDING && from->phase != STORED_LINGERING);
    if (from->has_idle_socket)
        known.idle_socket = handover_get_descriptor(stream, from->idle_descriptor);
    return known;
}

static void resume(struct ticket *ticket, enum phase phase, uint64_t when)
{
    struct service *service = ticket->service;

    sched_set_ready(&service->sched, &ticket->sched, phase_table[phase].traits & IS_QUEUED);
    /* A handshake's timer counts it among the unanswered again. */
    ticket_resume(ticket, phase, phase == PHASE_HANDSHAKE ? service->loop->now : when);
    if (phase == PHASE_RELAYING)
        ticket_set_timer_sooner(ticket, service->loop->now + service->config->probe_after);
    if (phase == PHASE_ANSWERED)
        flood_watch(ticket);
    /* Without eBPF the counts were in the other daemon's memory. */
    if (service->datapath->programs.unavailable) {
        ticket->counts_for_client = false;
        places_add(&service->state->places, service->all->places,
                   count_step(ticket->owns_place, 0));
    }
}

static void restore_ticket(struct conductor *conductor, struct handover *stream)
{
    struct ticket_record record;

    handover_get(stream, &record, sizeof(record));

    enum phase phase = phase_of(&record);

    stream->damaged |= phase == PHASE_NEW;
    if (stream->damaged)
        return;

    struct ticket known = known_from(
        &record, phase == PHASE_LINGERING ? NULL : conductor->services.by_index[record.service],
        stream);
    struct ticket *ticket = ticket_restore(&conductor->tickets, &known, &record.back);

    if (phase == PHASE_LINGERING) {
        ticket_linger(&conductor->tickets, ticket, record.timer);
        return;
    }
    if (record.has_session)
        restore_session(ticket, stream);
    if (record.has_handshake) {
        ticket_begin_handshake(ticket);
        restore_handshake(ticket->handshake, stream);
    }
    if (phase_table[phase].traits & IS_CLOSING)
        restore_closing(ticket, &record, stream);
    if (record.has_relay)
        ticket_set_relay(ticket, relay_restore(&conductor->relays, stream, ticket));
    resume(ticket, phase, record.timer);
    ticket_pack(&conductor->tickets, record.id);
}

const char *handover_restore(struct conductor *conductor, const struct config *config,
                             struct handover *stream, struct handover_sockets *sockets)
{
    const struct service_config defaults = config_default_service();
    struct conductor_record record;

    handover_get(stream, &record, sizeof(record));
    if (record.ebpf != !conductor->datapath.programs.unavailable)
        return "only one of the two daemons may use eBPF";
    *sockets = (struct handover_sockets){handover_get_descriptor(stream, record.lock),
                                         handover_get_descriptor(stream, record.control),
                                         handover_get_descriptor(stream, record.http),
                                         handover_get_descriptor(stream, record.takeover)};
    for (uint32_t i = 0; i < record.services && !stream->damaged; i++)
        restore_service(conductor, config, &defaults, stream);
    for (uint32_t i = 0; i < record.listeners && !stream->damaged; i++) {
        struct listener_record entry;

        handover_get(stream, &entry, sizeof(entry));
        listeners_inherit(
            &conductor->listeners,
            (struct gate_socket){.endpoint = entry.endpoint,
                                 .state = entry.state,
                                 .fd = handover_get_descriptor(stream, entry.descriptor)});
    }
    for (uint32_t i = 0; i < record.tickets && !stream->damaged; i++)
        restore_ticket(conductor, stream);
    slabs_relink(&conductor->tickets);
    return stream->damaged ? "its state arrived damaged" : NULL;
}
