/* Passing a relay to another process, with the bytes that it has read but not yet written. */
#pragma once

#include "base/handover.h"
#include "relay/relay.h"

/* No byte moves until the next relays_run(), and from then on the relay works as before. */
void relay_save(struct relay *relay, struct handover *stream);
struct relay *relay_restore(struct relays *relays, struct handover *stream, void *owner);
