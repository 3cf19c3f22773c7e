#include "daemon/handover.h"

#include "core/capacity.h"
#include "core/half_closed.h"
#include "health/monitor.h"
#include "relay/handover.h"

/* Settings are not handed over, so a removed service can go on using only such backends. */
static bool is_plain(const struct backend *backend)
{
    return !backend_is_host_name(backend) && !backend->config.socket_path &&
           backend->config.send_proxy == PROXY_NONE;
}

static void save_service(const struct service *service, struct handover *stream)
{
    struct service_record record = {.index = service->index,
                                    .admin_state = service->admin_state,
                                    .backends = HASH_COUNT(service->backend_set),
                                    .proving = service->flood.proving,
                                    .has_settings = true,
#define PUT_SETTING(field) .field = service->config->field,
                                    KEPT_SETTINGS(PUT_SETTING)};
    uint32_t position = 0;

    memcpy(record.name, service->config->name, sizeof(record.name));
    memcpy(record.refused, service->state->refused, sizeof(record.refused));
    memcpy(record.refusals_logged, service->refusals_logged, sizeof(service->refusals_logged));
    handover_put(stream, &record, sizeof(record));
#define PUT_TOTAL(field)                                                                           \
    handover_put(stream, &service->totals.field, sizeof(service->totals.field));
    SERVICE_TOTALS(PUT_TOTAL)
    for (struct backend *backend = service->backend_set; backend; backend = backend->hh.next) {
        /* The successor would give the slot away while this process still held the connection. */
        if (backend->check_has_slot)
            monitor_finish(backend->check);

        struct backend_record entry = {.key = backend->key,
                                       .limit = is_plain(backend) ? capacity_own_limit(backend) : 0,
                                       .ramp_start = backend->ramp_start,
                                       .answers = backend->answer.count,
                                       .admin_state = backend->admin_state,
                                       .failing = backend->sched.failing,
                                       .served = backend->served,
                                       .failures = backend->failures,
                                       .udp = backend->udp,
                                       .answer_times = backend->answer_times};

        memcpy(entry.name, backend->config.name, sizeof(entry.name));
        handover_put(stream, &entry, sizeof(entry));
#define PUT_PART(field) handover_put(stream, &backend->field, sizeof(backend->field));
        BACKEND_PARTS(PUT_PART)
        if (entry.answers)
            handover_put(stream, backend->answer.addresses, entry.answers * sizeof(struct address));
        backend->saved_as = position++;
    }
}

static uint32_t position_of(struct sched_backend *backend)
{
    return backend ? backend_of_sched(backend)->saved_as : NO_BACKEND;
}

static void save_handshake(const struct handshake *from, struct handover *stream)
{
    struct handshake_record record = {};
    struct handshake_record *to = &record;

    HANDSHAKE_FIELDS(COPY_FIELD)
    handover_put(stream, &record, sizeof(record));
}

static void save_session(const struct session *session, struct handover *stream)
{
    struct session_record record = {
        handover_put_descriptor(stream, session->event ? event_get_fd(session->event) : -1),
        session->buffered_count};

    handover_put(stream, &record, sizeof(record));
    handover_put(stream, &session->state, sizeof(session->state));
    for (const struct buffered *buffered = session->buffered; buffered; buffered = buffered->next) {
        struct datagram_record about = {buffered->datagram.size, buffered->datagram.fragment_size};

        handover_put(stream, &about, sizeof(about));
        if (about.size)
            handover_put(stream, buffered->data, about.size);
    }
}

static void save_ticket(const struct ticket *from, struct handover *stream)
{
#define AS_STORED(phase, stored) [PHASE_##phase] = STORED_##stored,
    static const uint8_t stored[PHASE_COUNT] = {STORED_PHASES(AS_STORED)
                                                    STORED_UDP_PHASES(AS_STORED)};
    bool timed = timer_is_set(&from->timer) || from->phase == PHASE_LINGERING;
    struct ticket_record record = {.timer = timed ? from->timer.node.key : NEVER,

                                   .service = from->service ? from->service->index : 0,
                                   .director = position_of(from->sched.director),
                                   .sorter = position_of(from->sched.sorter),
                                   .phase = stored[from->phase],

                                   .has_handshake = from->handshake,
                                   .has_session = from->session,
                                   .has_closing = ticket_is(from, IS_CLOSING),
                                   .has_relay = from->relay};
    struct ticket_record *to = &record;

    TICKET_FIELDS(COPY_FIELD, SAVE_AS)
    stream->damaged |= record.phase == STORED_NONE;
    /* Its timer lists it again. */
    if (half_closed_is_listed(from))
        record.timer = clock_now();
    if (from->pool)
        record.back = port_pool_tuple(from->pool, from->port);
    if (from->has_idle_socket)
        record.idle_descriptor = handover_put_descriptor(stream, from->idle_socket);
    handover_put(stream, &record, sizeof(record));
    if (record.has_session)
        save_session(from->session, stream);
    if (record.has_handshake)
        save_handshake(from->handshake, stream);
    if (record.has_closing)
        handover_put(stream, from->closing, sizeof(*from->closing));
    if (from->relay)
        relay_save(from->relay, stream);
}

static void save_unless_lingering(struct ticket *ticket, void *stream)
{
    if (ticket->phase != PHASE_LINGERING)
        save_ticket(ticket, stream);
}

static void save_tickets(struct conductor *conductor, struct handover *stream)
{
    tickets_walk(&conductor->tickets,
                 (struct ticket_walk){.visit = save_unless_lingering, .context = stream});
    for (int kind = 0; kind < POOL_KINDS; kind++) {
        const struct slab *slab = &conductor->tickets.slabs[kind];
        const struct ticket *ticket = slab->oldest_lingering;

        for (uint32_t left = slab->lingering; left; left--, ticket = ticket->next)
            save_ticket(ticket, stream);
    }
}

void handover_save(struct conductor *conductor, struct handover_sockets sockets,
                   struct handover *stream)
{
    struct conductor_record record = {.ebpf = !conductor->datapath.programs.unavailable,
                                      .services = conductor->services.count,
                                      .listeners = HASH_COUNT(conductor->listeners.by_endpoint),
                                      .tickets = conductor->tickets.count};

    record.lock = handover_put_descriptor(stream, sockets.lock);
    record.control = handover_put_descriptor(stream, sockets.control);
    record.http = handover_put_descriptor(stream, sockets.http);
    record.takeover = handover_put_descriptor(stream, sockets.takeover);
    handover_put(stream, &record, sizeof(record));
    for (const struct service *service = conductor->services.list; service; service = service->next)
        save_service(service, stream);
    for (struct listener *listener = conductor->listeners.by_endpoint; listener;
         listener = listener->hh.next) {
        struct listener_record entry = {listener->socket.endpoint, listener->socket.state,
                                        handover_put_descriptor(stream, listener->socket.fd)};

        handover_put(stream, &entry, sizeof(entry));
    }
    save_tickets(conductor, stream);
}
