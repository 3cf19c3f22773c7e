#include "control/events.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/reasons.h"
#include "config/json.h"

static const char *const state_names[] = {
    [CONNECTION_HANDSHAKE] = "handshake",       [CONNECTION_WAITING] = "waiting",
    [CONNECTION_CONNECTING] = "connecting",     [CONNECTION_RUNNING] = "running",
    [CONNECTION_CLIENT_CLOSED] = "half-closed", [CONNECTION_BACKEND_CLOSED] = "half-closed",
    [CONNECTION_ABSORBING] = "absorbing",       [CONNECTION_CLOSING] = "closing",
};

/* NULL while it is undecided. */
static const char *lane_of(const struct connection_view *connection)
{
    if (connection->lane == LANE_AUTO)
        return NULL;
    return connection->lane == LANE_KERNEL ? "kernel" : "relay";
}

static void put_connection(json_t *object, const struct connection_view *connection)
{
    put_number(object, "id", connection->id);
    put_text(object, "service", connection->service);
    put_text(object, "protocol", connection->udp ? "udp" : "tcp");
    put_text(object, "client", endpoint_text(&connection->client).text);
    put_text(object, "listen", endpoint_text(&connection->listen).text);
    if (connection->backend[0])
        put_text(object, "backend", connection->backend);
    if (connection->backend_address.port)
        put_text(object, "backend_address", endpoint_text(&connection->backend_address).text);
    put_text(object, "lane", lane_of(connection));
    put(object, "heavy", json_boolean(connection->heavy));
    put_number(object, "bytes_from_client", connection->bytes_from_client);
    put_number(object, "bytes_to_client", connection->bytes_to_client);
}

json_t *connection_describe(const struct connection_view *connection)
{
    json_t *object = json_object();

    put_connection(object, connection);
    put_text(object, "state", state_names[connection->state]);
    if (connection->state == CONNECTION_CLIENT_CLOSED)
        put_text(object, "closed_by", "client");
    else if (connection->state == CONNECTION_BACKEND_CLOSED)
        put_text(object, "closed_by", "backend");
    put_number(object, "age_ms", connection->age_ms);
    put_number(object, "idle_ms", connection->idle_ms);
    return object;
}

static json_t *new_event(const char *kind, uint64_t unix_ms)
{
    return json_pack("{s:s,s:I}", "event", kind, "time_ms", (json_int_t)unix_ms);
}

/* NULL unless it was refused. */
static const char *refusal_of(const struct event_record *record)
{
    if (record->end.ending != ENDING_REFUSED || record->end.refusal >= REFUSAL_COUNT)
        return NULL;
    return refusal_reasons[record->end.refusal].name;
}

static bool is_conductors(const struct event_record *record)
{
    return !record->notice.target[0] || strcmp(record->notice.target, "conductor") == 0;
}

json_t *event_describe(const struct event_record *record)
{
    json_t *event = new_event(record->topic ? "notice" : "connection", record->unix_ms);

    if (record->topic) {
        put_text(event, "topic", record->topic);
        put_text(event, "target", is_conductors(record) ? "conductor" : record->notice.target);
        put_text(event, "text", record->notice.text);
        return event;
    }
    put_connection(event, &record->end.connection);
    put_number(event, "wait_ms", record->end.wait_ms);
    put_number(event, "duration_ms", record->end.duration_ms);
    put_text(event, "outcome", ending_reasons[record->end.ending].name);
    put_text(event, "reason", refusal_of(record));
    return event;
}

json_t *event_describe_gap(uint64_t lost)
{
    json_t *event = new_event("gap", clock_microseconds(CLOCK_REALTIME) / 1000);

    put_number(event, "lost", lost);
    return event;
}

static void log_connection(const struct event_record *record)
{
    const struct connection_view *connection = &record->end.connection;
    const char *refusal = refusal_of(record);

    log_line("connection id=%" PRIu64 " service=%s client=%s backend=%s lane=%s wait_ms=%" PRIu64
             " duration_ms=%" PRIu64 " bytes_from_client=%" PRIu64 " bytes_to_client=%" PRIu64
             " outcome=%s%s%s%s",
             connection->id, connection->service, endpoint_text(&connection->client).text,
             connection->backend[0] ? connection->backend : "-", lane_of(connection) ?: "-",
             record->end.wait_ms, record->end.duration_ms, connection->bytes_from_client,
             connection->bytes_to_client, ending_reasons[record->end.ending].name,
             refusal ? " reason=" : "", refusal ?: "", connection->udp ? " protocol=udp" : "");
}

void event_log(const struct event_record *record)
{
    if (!record->topic) {
        log_connection(record);
        return;
    }
    AUTO_FREE char *text = text_printable(record->notice.text);

    if (is_conductors(record))
        log_line("%s", text);
    else
        log_line("%s: %s", record->notice.target, text);
}
