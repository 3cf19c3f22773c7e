/* The ring of reports from the eBPF programs. */
#pragma once

#include "core/model.h"

int reports_open(struct conductor *conductor);
void reports_close(struct conductor *conductor);
/* Drops what an earlier daemon left unread. */
void reports_discard(struct conductor *conductor);

/* Handles what is in the ring, up to a bound. Returns whether there was anything. */
bool reports_drain(struct conductor *conductor);
/* Asks to be woken. False if a report came meanwhile, so that there is work to do first. */
bool reports_prepare_to_sleep(struct conductor *conductor);
void reports_note_awake(struct conductor *conductor);
