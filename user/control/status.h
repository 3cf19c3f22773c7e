/* A view as the members of a JSON object. */
#pragma once

#include "control/json_text.h"
#include "core/view.h"

/* A `brief` status leaves out the backends' defaults but MultiMax, and rare figures at zero. */
void status_write(struct json_writer *writer, const struct view *view, const char *instance,
                  bool brief);
/* What a client needs to size its own parallelism. */
void status_write_capacity(struct json_writer *writer, const struct view *view);
