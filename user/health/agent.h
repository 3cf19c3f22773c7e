/* Load feedback, by HAProxy's agent-check protocol. */
#pragma once

#include "core/model.h"

#define AGENT_SILENT ((struct agent_advice){.percent = 100})

/* Starts or stops asking, as the backend's settings and standing say. */
void agent_configure(struct backend *backend);
