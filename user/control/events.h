/* Connections and events, as JSON and as lines of the log. */
#pragma once

#include <jansson.h>

#include "core/view.h"

/* Each returns a new object. */
json_t *connection_describe(const struct connection_view *connection);
json_t *event_describe(const struct event_record *record);
json_t *event_describe_gap(uint64_t lost);

void event_log(const struct event_record *record);
