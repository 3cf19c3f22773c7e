/* The conductor's state, saved for a successor and restored by it. */
#pragma once

#include "base/handover.h"
#include "core/conductor.h"

/* The descriptors that are not the conductor's own, or -1. */
struct handover_sockets {
    int lock;
    int control;
    int http;
    int takeover;
};

/* The conductor can carry on afterwards. */
void handover_save(struct conductor *conductor, struct handover_sockets sockets,
                   struct handover *stream);

/*
 * Touches nothing that the other daemon would notice. `config` is the one that will be applied
 * next. Returns NULL, or a static message.
 */
const char *handover_restore(struct conductor *conductor, const struct config *config,
                             struct handover *stream, struct handover_sockets *sockets);
